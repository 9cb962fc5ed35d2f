//! The native part of the Python package. It deals in plain values, and `tosalize/__init__.py`
//! gives them their Python form. Long work runs without the GIL.

mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tosalize::{CheckOptions, Format, Runner};

use values::{Arrays, Execution, Port, Results, Settings, Source, raised};

/// Each output's largest error and its ratio of signal to noise, and the notes.
type Checked = (Vec<(String, f64, Option<f64>)>, Vec<String>);

#[pyclass(frozen, module = "tosalize._native")]
struct Graph {
    graph: tosalize::Graph,
    /// Kept between runs, so that weights are packed once.
    runner: Mutex<Option<(Execution, Runner)>>,
}

#[pymethods]
impl Graph {
    fn inputs(&self) -> Vec<Port> {
        self.graph.inputs().iter().map(values::port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.graph.outputs().iter().map(values::port).collect()
    }

    fn notes(&self) -> Vec<String> {
        self.graph.notes().into()
    }

    fn assumptions(&self) -> Vec<String> {
        self.graph.assumptions()
    }

    fn signal_to_noise(&self) -> BTreeMap<String, f64> {
        self.graph.signal_to_noise()
    }

    fn quantization_report(&self) -> Option<String> {
        self.graph.quantization_report()
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.graph.save(path)).map_err(raised)
    }

    fn to_json(&self, py: Python) -> PyResult<Vec<u8>> {
        self.written(py, Format::Json)
    }

    fn to_mlir(&self, py: Python) -> PyResult<Vec<u8>> {
        self.written(py, Format::Mlir)
    }

    fn to_flatbuffer(&self, py: Python) -> PyResult<Vec<u8>> {
        self.written(py, Format::Flatbuffer)
    }

    fn to_c_header(&self, py: Python, prefix: &str, inputs: Option<Arrays>) -> PyResult<String> {
        let inputs = inputs.map(values::tensors).transpose()?;
        py.detach(|| self.graph.c_header(prefix, inputs.as_ref())).map_err(raised)
    }

    fn run(&self, py: Python, inputs: Arrays, execution: Execution) -> PyResult<Results> {
        let inputs = values::tensors(inputs)?;
        let outputs = py.detach(|| {
            let mut kept = self.runner.lock().unwrap_or_else(PoisonError::into_inner);
            let runner = match kept.take() {
                Some((earlier, runner)) if earlier == execution => runner,
                _ => self.graph.prepare(&execution.options())?,
            };
            kept.insert((execution, runner)).1.run(&inputs)
        });
        Ok(values::results(py, self.graph.outputs(), &outputs.map_err(raised)?))
    }
}

impl Graph {
    fn written(&self, py: Python, format: Format) -> PyResult<Vec<u8>> {
        let mut bytes = vec![];
        py.detach(|| self.graph.write(&mut bytes, format)).map_err(raised)?;
        Ok(bytes)
    }
}

#[pyfunction]
fn legalize(py: Python, source: Source, settings: Settings) -> PyResult<Graph> {
    let options = settings.options()?;
    let graph = py.detach(|| tosalize::legalize(source.model()?, &options)).map_err(raised)?;
    Ok(Graph { graph, runner: Mutex::default() })
}

#[pyfunction]
fn check(
    py: Python,
    source: Source,
    settings: Settings,
    inputs: Arrays,
    expected: Option<Arrays>,
    seed: u64,
    tolerances: (Option<f64>, Option<f64>, Option<f64>),
) -> PyResult<Checked> {
    let (options, mut check) = (settings.options()?, CheckOptions::default());
    check.inputs = values::tensors(inputs)?;
    check.expected = expected.map(values::tensors).transpose()?;
    (check.seed, (check.rtol, check.atol, check.min_snr)) = (seed, tolerances);
    let report =
        py.detach(|| tosalize::check(source.model()?, &options, &check)).map_err(raised)?;
    let errors =
        report.outputs.into_iter().map(|each| (each.output, each.max_error, each.signal_to_noise));
    Ok((errors.collect(), report.notes))
}

#[pyfunction]
fn command_line(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tosalize::cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Graph>()?;
    module.add_function(wrap_pyfunction!(legalize, module)?)?;
    module.add_function(wrap_pyfunction!(check, module)?)?;
    module.add_function(wrap_pyfunction!(command_line, module)?)
}
