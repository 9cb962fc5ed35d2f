//! The native part of the Python package. It deals in plain values, and the package's Python
//! files give them their Python form. Long work runs without the GIL.

mod errors;
mod settings;
mod source;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tosalize::{CheckOptions, Format, Runner, bindings};

use errors::{raised, unknown};
use settings::{Execution, Settings, TargetSettings};
use source::Source;
use values::{Arrays, Port, Results};

/// Each output's largest error and its ratio of signal to noise, the notes, and the other engine.
type Checked = (Vec<(String, f64, Option<f64>)>, Vec<String>, Option<String>);

#[pyclass(frozen, module = "tosalize._native")]
struct Graph {
    graph: tosalize::Graph,
    /// Whether a run may keep an input, which then has to be a copy.
    has_variables: bool,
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

    fn operators(&self) -> BTreeMap<String, usize> {
        bindings::operator_counts(&self.graph).collect()
    }

    fn save(&self, py: Python, path: PathBuf, format: Option<&str>) -> PyResult<()> {
        let saved = match format.map(format_named).transpose()? {
            Some(format) => py.detach(|| self.graph.save_as(path, format)),
            None => py.detach(|| self.graph.save(path)),
        };
        saved.map_err(raised)
    }

    fn written(&self, py: Python, format: &str) -> PyResult<Vec<u8>> {
        let (mut bytes, format) = (vec![], format_named(format)?);
        py.detach(|| self.graph.write(&mut bytes, format)).map_err(raised)?;
        Ok(bytes)
    }

    fn plan(&self, py: Python) -> PyResult<String> {
        py.detach(|| bindings::plan(&self.graph)).map_err(raised)
    }

    fn verify(&self, py: Python, target: TargetSettings) -> PyResult<String> {
        let target = target.target()?;
        Ok(py.detach(|| bindings::verdict(&self.graph.verify(&target))))
    }

    fn bench(
        &self,
        py: Python,
        inputs: Arrays,
        execution: Execution,
        breakdown: bool,
    ) -> PyResult<String> {
        let inputs = values::tensors(inputs)?;
        py.detach(|| bindings::bench(&self.graph, inputs, &execution.options(), breakdown))
            .map_err(raised)
    }

    fn to_c_header(&self, py: Python, prefix: &str, inputs: Option<Arrays>) -> PyResult<String> {
        let inputs = inputs.map(values::tensors).transpose()?;
        py.detach(|| self.graph.c_header(prefix, inputs.as_ref())).map_err(raised)
    }

    fn run(&self, py: Python, inputs: Arrays, execution: Execution) -> PyResult<Results> {
        let inputs = if self.has_variables {
            values::tensors(inputs)
        } else {
            values::lent_tensors(inputs)
        }?;
        let outputs = py.detach(|| {
            let mut kept = self.runner.lock().unwrap_or_else(PoisonError::into_inner);
            let runner = match kept.take() {
                Some((earlier, runner)) if earlier == execution => runner,
                _ => self.graph.prepare(&execution.options())?,
            };
            kept.insert((execution, runner)).1.run(&inputs)
        });
        let outputs = outputs.map_err(raised)?;
        Ok(values::results(
            py,
            self.graph.outputs().iter().map(|port| (&port.name, &outputs[&port.name])),
        ))
    }
}

fn format_named(name: &str) -> PyResult<Format> {
    bindings::format_named(name).ok_or_else(|| unknown("format", name))
}

#[pyfunction]
fn legalize(py: Python, source: Source, settings: Settings) -> PyResult<Graph> {
    let options = settings.options()?;
    let graph = py.detach(|| tosalize::legalize(source.copied()?, &options)).map_err(raised)?;
    Ok(Graph { has_variables: bindings::has_variables(&graph), graph, runner: Mutex::default() })
}

#[pyfunction]
fn check(
    py: Python,
    source: Source,
    settings: Settings,
    inputs: Arrays,
    expected: Option<Arrays>,
    running: (u64, Execution),
    tolerances: (Option<f64>, Option<f64>, Option<f64>),
) -> PyResult<Checked> {
    let (options, mut check) = (settings.options()?, CheckOptions::default());
    check.inputs = values::tensors(inputs)?;
    check.expected = expected.map(values::tensors).transpose()?;
    (check.seed, check.run) = (running.0, running.1.options());
    (check.rtol, check.atol, check.min_snr) = tolerances;
    let report =
        py.detach(|| tosalize::check(source.copied()?, &options, &check)).map_err(raised)?;
    let errors =
        report.outputs.into_iter().map(|each| (each.output, each.max_error, each.signal_to_noise));
    Ok((errors.collect(), report.notes, report.compared_with))
}

#[pyfunction]
fn inspect(
    py: Python,
    source: Source,
    settings: Settings,
    lists_tensors: bool,
) -> PyResult<String> {
    let options = settings.options()?;
    py.detach(|| bindings::inspect(source.mapped(), &options, lists_tensors)).map_err(raised)
}

#[pyfunction]
fn verify(py: Python, source: Source, target: TargetSettings) -> PyResult<String> {
    let target = target.target()?;
    py.detach(|| Ok(bindings::verdict(&tosalize::verify(source.mapped(), &target)?)))
        .map_err(raised)
}

/// `open` makes a source of a path and a signature.
#[pyfunction]
fn command_line(py: Python, arguments: Vec<OsString>, open: Py<PyAny>) -> u8 {
    let open = |path: &Path, signature: &mut Option<String>| {
        Python::attach(|py| {
            let source =
                open.call1(py, (path, signature.as_deref())).and_then(|source| source.extract(py));
            signature.take_if(|_| source.as_ref().is_ok_and(Source::is_exported));
            source.map(Source::mapped).map_err(|error| error.value(py).to_string())
        })
    };
    py.detach(|| tosalize::cli::main_with(arguments, &open))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Graph>()?;
    module.add_function(wrap_pyfunction!(legalize, module)?)?;
    module.add_function(wrap_pyfunction!(check, module)?)?;
    module.add_function(wrap_pyfunction!(inspect, module)?)?;
    module.add_function(wrap_pyfunction!(verify, module)?)?;
    module.add_function(wrap_pyfunction!(command_line, module)?)
}
