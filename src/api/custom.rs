//! Rules for operators that tosalize does not know.
//!
//! A rule writes the operator's formula with the builder that the built-in rules use, and so gets
//! shape inference, symbolic sizes, folding and lowering. A step that fails, such as adding shapes
//! that do not broadcast, is reported with the node when the rule returns.
//!
//! ```
//! let mut options = tosalize::Options::default();
//! options.custom_rule("com.example", "ScaledSwish", |node| {
//!     let x = node.input(0);
//!     Ok(vec![x * (x * node.float("beta").unwrap_or(1.0)).sigmoid()])
//! });
//! ```

use std::ops;

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, problem};
use tosalize_legalize::Val;

use crate::{Options, Size, Tensor, import};

/// The node's results, or why the rule does not take it.
pub type Outputs<'g> = Result<Vec<Value<'g>>, Box<dyn std::error::Error + Send + Sync>>;

impl Options {
    /// Gives an operator its meaning, in place of any that it has. The domain is empty for ONNX's
    /// own operators, and for TensorFlow's and OneFlow's. It is `CUSTOM` for a custom one of TFLite. See [`custom`](crate::custom).
    pub fn custom_rule<F>(&mut self, domain: &str, operator: &str, rule: F) -> &mut Options
    where
        F: for<'n, 'g> Fn(&Node<'n, 'g>) -> Outputs<'g> + Send + Sync + 'static,
    {
        let operator = import::onnx::qualified(domain, operator.into(), "");
        self.rules.insert(operator, move |node| match rule(&Node(node)) {
            Ok(results) => Ok(results.into_iter().map(|value| value.0).collect()),
            Err(error) => Err(problem!(Unsupported, "its rule says: {error}")),
        });
        self
    }
}

/// The source node that a rule is applied to. An input or an attribute that the rule does not read
/// is an error, since it might have changed the result.
pub struct Node<'n, 'g>(&'n import::Node<'n, 'g>);

impl<'n, 'g> Node<'n, 'g> {
    /// How many inputs the node lists, with those that it leaves out.
    pub fn input_count(&self) -> usize {
        self.0.record.inputs.len()
    }

    /// An input that the node must have.
    pub fn input(&self, index: usize) -> Value<'g> {
        Value(self.0.input(index))
    }

    /// An input that the node may leave out.
    pub fn optional_input(&self, index: usize) -> Option<Value<'g>> {
        self.0.optional(index).map(Value)
    }

    /// An integer attribute, if the node has it.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.0.get(name)
    }

    /// An attribute that is a list of integers, if the node has it.
    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.0.get(name)
    }

    /// An attribute that is a number, if the node has it.
    pub fn float(&self, name: &str) -> Option<f64> {
        self.0.get(name)
    }

    /// An attribute that is a list of numbers, if the node has it.
    pub fn floats(&self, name: &str) -> Option<Vec<f64>> {
        self.0.get(name)
    }

    /// A string attribute, if the node has it.
    pub fn text(&self, name: &str) -> Option<&'n str> {
        self.0.get(name)
    }

    /// A constant in the graph.
    pub fn constant(&self, tensor: &Tensor) -> Value<'g> {
        Value(self.0.builder.constant(tensor.0.clone()))
    }

    /// Joins tensors along an axis.
    pub fn concat(&self, parts: &[Value<'g>], axis: usize) -> Value<'g> {
        Value(self.0.builder.concat(&parts.iter().map(|part| part.0).collect::<Vec<_>>(), axis))
    }
}

/// A tensor in the graph that is being built. It has `+`, `-`, `*` and `/` with another, which
/// broadcast as in NumPy, and with an `f64`.
#[derive(Clone, Copy)]
pub struct Value<'g>(Val<'g>);

macro_rules! methods {
    ($($(#[$doc:meta])+ $name:ident($($argument:ident: $type:ty),*) = |$x:ident| $formula:expr;)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub fn $name(self, $($argument: $type),*) -> Value<'g> {
            let $x = self.0;
            Value($formula)
        }
    )+};
}

impl<'g> Value<'g> {
    /// The element type.
    pub fn dtype(self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<Size> {
        self.0.shape().into_iter().map(Size).collect()
    }

    methods! {
        /// A scalar of this tensor's type.
        scalar(value: f64) = |x| x.like(value);
        /// In another element type. Floats are truncated to integers.
        cast(to: DType) = |x| x.cast(to);
        /// The size of each element.
        abs() = |x| x.abs();
        /// Rounded down.
        floor() = |x| x.floor();
        /// e to the power of each element.
        exp() = |x| x.exp();
        /// The natural logarithm.
        log() = |x| x.log();
        /// The square root.
        sqrt() = |x| x.sqrt();
        /// The sine.
        sin() = |x| x.sin();
        /// The cosine.
        cos() = |x| x.cos();
        /// The hyperbolic tangent.
        tanh() = |x| x.tanh();
        /// The logistic function.
        sigmoid() = |x| x.sigmoid();
        /// The error function.
        erf() = |x| x.erf();
        /// To a power.
        pow(exponent: Value<'g>) = |x| x.pow(exponent.0);
        /// The greater of each pair.
        max(other: Value<'g>) = |x| x.max(other.0);
        /// The lesser of each pair.
        min(other: Value<'g>) = |x| x.min(other.0);
        /// Whether each element is greater than its partner.
        greater(other: Value<'g>) = |x| x.greater(other.0);
        /// Whether each element equals its partner.
        equal(other: Value<'g>) = |x| x.equal(other.0);
        /// `then` where this is true, and `otherwise` elsewhere.
        select(then: Value<'g>, otherwise: Value<'g>) = |x| x.select(then.0, otherwise.0);
        /// The matrix product, as in NumPy.
        matmul(other: Value<'g>) = |x| x.matmul(other.0);
        /// The softmax along an axis.
        softmax(axis: usize) = |x| x.softmax(axis);
        /// The sum over axes, which stay with size one.
        reduce_sum(axes: &[usize]) = |x| x.sum(axes.iter().copied());
        /// The mean over axes, which stay with size one.
        reduce_mean(axes: &[usize]) = |x| x.mean(axes.iter().copied());
        /// The maximum over axes, which stay with size one.
        reduce_max(axes: &[usize]) = |x| x.reduce(Reduction::Max, axes.iter().copied());
        /// The same elements in another shape.
        reshape(shape: &[Size]) = |x| x.reshape(&shape.iter().map(|size| size.0).collect::<Vec<_>>());
        /// Axis `i` of the result is axis `order[i]` of this.
        transpose(order: &[usize]) = |x| x.transpose(order);
        /// A run of an axis.
        narrow(axis: usize, start: Size, length: Size) = |x| x.section(axis, start.0, length.0);
        /// The axes of `indices` take the place of `axis`. A negative index counts from the end.
        gather(axis: usize, indices: Value<'g>) = |x| x.gather(axis, indices.0);
    }
}

impl From<usize> for Size {
    fn from(size: usize) -> Size {
        Size(Dim::from(size))
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),+) => {$(
        impl<'g> ops::$trait for Value<'g> {
            type Output = Value<'g>;
            fn $method(self, other: Value<'g>) -> Value<'g> {
                Value(ops::$trait::$method(self.0, other.0))
            }
        }

        impl<'g> ops::$trait<f64> for Value<'g> {
            type Output = Value<'g>;
            fn $method(self, other: f64) -> Value<'g> {
                Value(ops::$trait::$method(self.0, other))
            }
        }

        impl<T: Into<Size>> ops::$trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                Size(ops::$trait::$method(self.0, other.into().0))
            }
        }
    )+};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<'g> ops::Neg for Value<'g> {
    type Output = Value<'g>;
    fn neg(self) -> Value<'g> {
        Value(-self.0)
    }
}
