//! The two errors with which a kernel refuses its operands.

use tosalize_dialects::{Diagnostic, Result, problem};

/// For what the planner always provides, unless it has a fault.
pub fn require(holds: bool, need: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(lacks(need)) }
}

pub fn lacks(need: &str) -> Diagnostic {
    Diagnostic::internal(format_args!("a kernel needs {need}"))
}

/// Symbolic sizes can disagree if nothing has checked the operators' rules for their values.
pub fn require_sizes(fit: bool) -> Result<()> {
    if fit { Ok(()) } else { Err(sizes_do_not_fit()) }
}

pub fn sizes_do_not_fit() -> Diagnostic {
    problem!(Invalid, "the sizes of the operands do not fit one another")
}
