//! The `tosalize` program. It uses only the library's public API.

mod args;
mod bench;
mod console;
mod legalize;
mod run;
mod verify;

use std::process::ExitCode;

use clap::Parser;

use args::{Cli, Command};
use console::{Stdout, say};

/// Why a command did not finish.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] tosalize::Error),
    #[error("standard output: {0}")]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Illegal(String),
    #[error("{0}")]
    Usage(String),
}

fn main() -> ExitCode {
    let mut out = Stdout::default();
    let outcome = match Cli::parse().command {
        Command::Legalize(args) => legalize::legalize(&args, &mut out),
        Command::Run(args) => run::run(&args, &mut out),
        Command::Bench(args) => bench::bench(&args, &mut out),
        Command::Verify(args) => verify::verify(&args, &mut out),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen all it wants.
        Err(Failure::Refused(_) | Failure::Output(_)) if out.is_closed() => ExitCode::SUCCESS,
        Err(failure) => {
            say(format_args!("error: {failure}"));
            ExitCode::from(if matches!(failure, Failure::Usage(_)) { 2 } else { 1 })
        }
    }
}
