//! The `tosalize` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    tosalize::cli::main(std::env::args_os()).into()
}
