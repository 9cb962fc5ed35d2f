//! Turns refusals into exceptions.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tosalize::Error;
use tosalize::bindings::{self, Surface};

pub fn raised(error: Error) -> PyErr {
    let message = error.worded_for(Surface::Python).to_string();
    let problems: Vec<_> = error.problems().iter().map(bindings::problem).collect();
    Python::attach(|py| {
        let errors = py.import("tosalize._errors");
        let exception =
            errors.and_then(|errors| errors.call_method1("exception", (message, problems)));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn unknown(what: &str, value: &str) -> PyErr {
    PyValueError::new_err(format!("{value:?} is no {what} that tosalize knows"))
}
