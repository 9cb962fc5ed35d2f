//! The activations that an attribute can name, in a recurrent layer or a fused operator.

use tosalize_dialects::{Result, bail};
use tosalize_legalize::Val;

type Function = for<'b> fn(Val<'b>, [f64; 2]) -> Val<'b>;

pub struct Activation {
    function: Function,
    parameters: [f64; 2],
}

impl Activation {
    /// `given` is asked for parameter 0 and then 1, as far as the function has parameters.
    pub fn named(name: &str, mut given: impl FnMut(usize) -> Option<f64>) -> Result<Activation> {
        let (function, defaults): (Function, &[f64]) = match name.to_ascii_lowercase().as_str() {
            "relu" => (|x, _| x.relu(), &[]),
            "tanh" => (|x, _| x.tanh(), &[]),
            "sigmoid" => (|x, _| x.sigmoid(), &[]),
            "softsign" => (|x, _| x.softsign(), &[]),
            "softplus" => (|x, _| x.softplus(), &[]),
            "hardswish" => (|x, _| x.hard_swish(), &[]),
            "leakyrelu" => (|x, [alpha, _]| x.leaky_relu(alpha), &[0.01]),
            "thresholdedrelu" => (|x, [alpha, _]| x.greater(alpha).select(x, 0), &[1.0]),
            "elu" => (|x, [alpha, _]| x.elu(alpha), &[1.0]),
            "celu" => (|x, [alpha, _]| (x / alpha).elu(1.0) * alpha, &[1.0]),
            "selu" => (|x, [alpha, gamma]| x.selu(alpha, gamma), &[1.673_263_2, 1.050_701]),
            "affine" => (|x, [alpha, beta]| x * alpha + beta, &[1.0, 0.0]),
            "scaledtanh" => (|x, [alpha, beta]| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "parametricsoftplus" => (|x, [alpha, beta]| (x * beta).softplus() * alpha, &[1.0, 1.0]),
            "hardsigmoid" => (|x, [alpha, beta]| x.hard_sigmoid(alpha, beta), &[0.2, 0.5]),
            "clip" => (|x, [min, max]| x.clamp(min, max), &[f64::NEG_INFINITY, f64::INFINITY]),
            _ => bail!(Invalid, "{name:?} is not an activation that ONNX defines"),
        };
        let parameters = std::array::from_fn(|index| {
            defaults.get(index).map_or(0.0, |&default| given(index).unwrap_or(default))
        });
        Ok(Activation { function, parameters })
    }

    pub fn apply<'b>(&self, x: Val<'b>) -> Val<'b> {
        (self.function)(x, self.parameters)
    }
}
