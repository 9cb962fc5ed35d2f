//! The command line. It is part of the library so that the Python package can install it too.

mod args;
mod bench;
mod check;
mod console;
mod inspect;
mod legalize;
mod run;
#[cfg(unix)]
mod signals;
mod verify;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand};

use crate::Model;
use console::Console;

const EXAMPLES: &str = "\
Examples:
  tosalize inspect model.onnx
  tosalize legalize model.onnx --dim batch=1 -o model.tosa
  tosalize check model.onnx --dim batch=1
  tosalize run model.onnx --inputs inputs.npz -o outputs.npz
  tosalize verify model.tosa --profile pro-int";

/// Legalize neural network graphs to standard TOSA 1.0, and run them
#[derive(Parser)]
#[command(name = "tosalize", bin_name = "tosalize", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print only results and errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Turn a model into TOSA, or convert a TOSA graph to another format
    Legalize(legalize::Arguments),
    /// Compute the outputs of a model or a TOSA graph
    Run(run::Arguments),
    /// Time one inference of a model or a TOSA graph
    Bench(bench::Arguments),
    /// Compare the legalized graph with expected values, or with another engine
    Check(check::Arguments),
    /// Show a model's shapes, operators and cost, and what keeps it from being legalized
    Inspect(inspect::Arguments),
    /// List the rules that a TOSA graph breaks, and the target that it needs
    Verify(verify::Arguments),
    /// Print a script that completes tosalize's arguments in a shell
    #[command(after_help = "Example:\n  source <(tosalize completions bash)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

/// Why a command did not finish.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", .0.worded_for(crate::Surface::CommandLine))]
    Refused(#[from] crate::Error),
    #[error("standard output: {0}")]
    Output(#[from] io::Error),
    /// The command worked and its answer is no, or the host has refused the model.
    #[error("{0}")]
    Verdict(String),
    #[error("{0}")]
    Usage(String),
}

/// Makes a model of the path that a command names, or says why it cannot. It takes the value of
/// `--signature` away if it has made that choice itself.
pub type Opener<'o> = &'o dyn Fn(&Path, &mut Option<String>) -> Result<Model, String>;

/// Runs a command line, the program's name included, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    main_with(arguments, &|path, _| Ok(path.into()))
}

/// As [`main`], in a host that can export other files, or has engines of its own.
pub fn main_with(arguments: impl IntoIterator<Item = OsString>, open: Opener) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(message) => {
            _ = message.print();
            return if message.use_stderr() { 2 } else { 0 };
        }
    };
    let console = &mut Console::new(cli.quiet);
    #[cfg(unix)]
    if let Err(error) = signals::clean_up_on_signals() {
        console.note(format_args!("Ctrl-C may leave a temporary file behind: {error}"));
    }
    match cli.command.run(open, console) {
        Ok(()) => 0,
        // A reader such as `head` has seen all it wants.
        Err(Failure::Refused(_) | Failure::Output(_)) if console.is_closed() => 0,
        Err(failure) => {
            console.error(&failure);
            if matches!(failure, Failure::Usage(_)) { 2 } else { 1 }
        }
    }
}

impl Command {
    fn run(mut self, open: Opener, console: &mut Console) -> Result<(), Failure> {
        match &mut self {
            Command::Legalize(args) => args.model.open_with(open)?,
            Command::Run(args) => args.model.open_with(open)?,
            Command::Bench(args) => args.model.open_with(open)?,
            Command::Check(args) => args.model.open_with(open)?,
            Command::Inspect(args) => args.model.open_with(open)?,
            Command::Verify(_) | Command::Completions { .. } => {}
        }
        match self {
            Command::Legalize(args) => legalize::legalize(&args, console),
            Command::Run(args) => run::run(&args, console),
            Command::Bench(args) => bench::bench(&args, console),
            Command::Check(args) => check::check(&args, console),
            Command::Inspect(args) => inspect::inspect(&args, console),
            Command::Verify(args) => verify::verify(&args, console),
            Command::Completions { shell } => completions(shell, console),
        }
    }
}

fn completions(shell: clap_complete::Shell, console: &mut Console) -> Result<(), Failure> {
    // The generator panics if its writer fails, so it gets one that cannot.
    let mut script = vec![];
    clap_complete::generate(shell, &mut Cli::command(), "tosalize", &mut script);
    Ok(console.write_all(&script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(examples.contains(&format!("tosalize {}", command.get_name())), "{command}");
        }
    }
}
