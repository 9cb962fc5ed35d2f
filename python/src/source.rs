//! A model as Python has opened it, with the engines that can run it there.

use std::panic::RefUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tosalize::bindings::{self, Engine, Request};
use tosalize::{Error, Model, Tensors};

use crate::values::{self, Arrays};

/// A `tosalize._sources.Source`.
#[derive(FromPyObject)]
pub struct Source {
    path: PathBuf,
    data: Option<PyBackedBytes>,
    exported: Option<Py<PyAny>>,
    engines: Vec<PythonEngine>,
}

/// A `tosalize._engines.Engine`.
#[derive(FromPyObject)]
struct PythonEngine {
    name: String,
    is_live: bool,
    answer: Py<PyAny>,
}

/// A call that fails leaves the engine as usable as it was.
impl RefUnwindSafe for PythonEngine {}

impl Source {
    /// A file is copied, since a notebook often exports over it while an earlier graph lives.
    pub fn copied(self) -> Result<Model, Error> {
        let file = self.data.is_none().then(|| Model::copied_from(&self.path)).transpose()?;
        Ok(self.with_file(file))
    }

    pub fn is_exported(&self) -> bool {
        self.exported.is_some()
    }

    pub fn mapped(self) -> Model {
        self.with_file(None)
    }

    fn with_file(self, file: Option<Model>) -> Model {
        let model = match self.data {
            Some(bytes) if self.exported.is_some() => {
                bindings::exported_model(self.path, bytes.to_vec())
            }
            Some(bytes) => Model::from_bytes(&*bytes),
            None => file.unwrap_or_else(|| self.path.into()),
        };
        let engines = self.engines.into_iter().map(|engine| Arc::new(engine) as Arc<dyn Engine>);
        bindings::with_engines(model, engines.collect())
    }
}

impl Engine for PythonEngine {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_live(&self) -> bool {
        self.is_live
    }

    fn run(&self, request: &Request) -> Option<Result<Tensors, String>> {
        let answer = Python::attach(|py| {
            let inputs = values::results(py, request.inputs);
            let answer = self
                .answer
                .call1(py, (request.format, request.signature, inputs, request.names))?;
            answer.extract::<Option<Arrays>>(py)?.map(values::tensors).transpose()
        });
        answer
            .map_err(|error| {
                format!("says {:?}", error.to_string().chars().take(300).collect::<String>())
            })
            .transpose()
    }
}
