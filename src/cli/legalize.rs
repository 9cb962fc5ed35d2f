//! `tosalize legalize`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use tosalize::{Format, Tensors};

use crate::Failure;
use crate::args::{self, ModelArgs};
use crate::console::{Stdout, counted, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format to write [default: that of the file's extension, or json]
    #[arg(long, value_parser = args::format())]
    format: Option<Format>,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn legalize(args: &Arguments, out: &mut Stdout) -> Result<(), Failure> {
    let format = format(args).map_err(|message| Failure::Usage(message.into()))?;
    let graph = args.model.legalize(&Tensors::new())?;
    match &args.output {
        Some(path) => {
            graph.save_as(path, format)?;
            let operators = counted(graph.operator_count(), "operator");
            say(format_args!("wrote {}: TOSA 1.0, {operators}", path.display()));
        }
        None => graph.write(out, format)?,
    }
    Ok(())
}

fn format(args: &Arguments) -> Result<Format, &'static str> {
    match (args.format, &args.output) {
        (Some(Format::Flatbuffer), None) if io::stdout().is_terminal() => {
            Err("a flatbuffer is not for a terminal: add -o FILE.tosa")
        }
        (Some(format), _) => Ok(format),
        (None, None) => Ok(Format::Json),
        (None, Some(path)) => Format::from_path(path)
            .ok_or("end the output's name in .tosa, .json, .mlir, .txt or .dot, or add --format"),
    }
}
