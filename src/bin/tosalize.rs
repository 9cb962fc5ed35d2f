//! The `tosalize` program.

use std::process::ExitCode;

/// Building a graph makes many small allocations, which take a third of the time with the system's.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tosalize::cli::main(std::env::args_os()).into()
}
