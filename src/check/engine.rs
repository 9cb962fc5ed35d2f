//! The engines that run a source model for a second opinion.

use std::panic::RefUnwindSafe;
use std::path::Path;

use tosalize_dialects::{Diagnostic, Result, problem};

use crate::driver::detect::{self, Contents};
use crate::{Model, Options, Tensors};

/// A program other than tosalize that can run source models.
pub trait Engine: Send + Sync + RefUnwindSafe {
    /// As messages name it.
    fn name(&self) -> &str;

    /// Whether it is the live model that was exported, and so knows nothing of the export's nodes.
    fn is_live(&self) -> bool {
        false
    }

    /// The values of the tensors that the request names. It is `None` if the engine is not installed
    /// or reads other formats, and otherwise it may fail with a reason.
    fn run(&self, request: &Request) -> Option<Result<Tensors, String>>;
}

/// What an [`Engine`] is asked to compute.
pub struct Request<'r> {
    /// The name of the model's front end, such as `ONNX`.
    pub format: &'static str,
    /// The model.
    pub bytes: &'r [u8],
    /// Files that the model names are in this one's folder.
    pub path: &'r Path,
    /// The chosen graph of a TFLite file.
    pub signature: Option<&'r str>,
    /// In the source model's types and layout.
    pub inputs: &'r Tensors,
    /// Outputs, or tensors inside the model.
    pub names: &'r [String],
}

/// What an engine has computed, and its name.
pub struct Opinion {
    pub engine: String,
    pub tensors: Tensors,
    /// Why each engine before it gave none.
    pub failures: Vec<String>,
}

/// Which engines may be asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    Any,
    /// Not a live model.
    AboutNodes,
}

/// From the first that can give one: the model's own engines, and then tract.
pub fn second_opinion(
    model: &Model,
    options: &Options,
    inputs: &Tensors,
    names: &[String],
    asking: Asking,
) -> Result<Opinion> {
    let built_in: [&dyn Engine; _] = [
        #[cfg(feature = "tract")]
        &super::tract::Tract,
    ];
    let own =
        own_engines(model, options).filter(|engine| asking == Asking::Any || !engine.is_live());
    first_opinion(own.chain(built_in), model, options, inputs, names)
}

/// They run a model from its own inputs, and so cannot judge one that is cut.
pub fn own_engines<'m>(
    model: &'m Model,
    options: &Options,
) -> impl Iterator<Item = &'m dyn Engine> + use<'m> {
    let is_whole = options.input_nodes.is_empty();
    model.engines.iter().filter(move |_| is_whole).map(|engine| &**engine)
}

pub fn first_opinion<'e>(
    engines: impl Iterator<Item = &'e dyn Engine>,
    model: &Model,
    options: &Options,
    inputs: &Tensors,
    names: &[String],
) -> Result<Opinion> {
    let Contents::Framework(file) = detect::open(model)? else {
        return Err(problem!(Unsupported, "it is no framework's model"));
    };
    let (format, signature) = (file.front_end.name, options.signature.as_deref());
    let request =
        Request { format, bytes: &file.bytes, path: &model.path, signature, inputs, names };
    let mut failures = vec![];
    for engine in engines {
        match engine.run(&request) {
            Some(Ok(tensors)) => match names.iter().find(|name| !tensors.contains_key(*name)) {
                None => return Ok(Opinion { engine: engine.name().into(), tensors, failures }),
                Some(name) => failures.push(format!("{} has no tensor {name:?}", engine.name())),
            },
            Some(Err(reason)) => failures.push(format!("{} {reason}", engine.name())),
            None => {}
        }
    }
    Err(if failures.is_empty() {
        no_engine(format)
    } else {
        problem!(Unsupported, "{}", failures.join("; "))
    })
}

fn no_engine(format: &str) -> Diagnostic {
    let reason = match format {
        "ONNX" => "this build lacks the cargo feature `tract`",
        "TFLite" => {
            "tract-onnx reads only ONNX, and LiteRT needs the Python package with its extra `litert`"
        }
        "TensorFlow" => {
            "tract-onnx reads only ONNX, and TensorFlow needs the Python package with its extra `keras`"
        }
        _ => "tract-onnx reads only ONNX",
    };
    problem!(Unsupported, "{reason}")
}
