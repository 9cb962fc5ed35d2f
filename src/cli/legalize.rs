//! `tosalize legalize`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use crate::io::files;
use crate::{Error, Format, Graph, Tensors};

use super::Failure;
use super::args::{self, ModelArgs};
use super::console::{Console, counted};

const EXAMPLES: &str = "\
Examples:
  tosalize legalize model.onnx --dim batch=1 -o model.tosa
  tosalize legalize model.onnx --shape image=1x3x224x224 --io-layout nhwc -o model.mlir
  tosalize legalize quantized.onnx --target ethos-u55 -o model.tosa --c-header model.h
  tosalize legalize model.onnx --dynamic -o model.tosa
  tosalize legalize model.tosa -o model.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The file to write, or - for standard output [default: -]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format to write [default: that of the file's extension, or json]
    #[arg(long, value_parser = args::format())]
    format: Option<Format>,
    /// Also write a C header with each port's shape, type, scale and zero point
    #[arg(long, value_name = "FILE.h")]
    c_header: Option<PathBuf>,
    /// Put these inputs into the header, with the graph's outputs on them
    #[arg(long, value_name = "X.npz", requires = "c_header")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

impl Arguments {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().and_then(args::output_file)
    }
}

pub fn legalize(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let format = format(args).map_err(|message| Failure::Usage(message.into()))?;
    let (made, files_read) = files::noting_reads(|| graph_and_header(args, out));
    let (graph, header) = made?;
    if let Some(path) = &args.c_header {
        args::refuse_to_replace(path, &files_read)?;
        if args
            .file()
            .is_some_and(|file| std::path::absolute(file).ok() == std::path::absolute(path).ok())
        {
            return Err(Failure::Usage("-o and --c-header name the same file".into()));
        }
    }
    match args.file() {
        Some(path) => {
            // A TOSA file may be rewritten in place, in a form that is read again.
            let is_lossless = graph.is_from_tosa
                && matches!(format, Format::Flatbuffer | Format::Json | Format::Text);
            if !is_lossless {
                args::refuse_to_replace(path, &files_read)?;
            }
            out.working("writing", || graph.save_as(path, format))?;
            let operators = counted(graph.operator_count(), "operator");
            out.done("wrote", format_args!("{}: {}, {operators}", path.display(), graph.version));
        }
        None => graph
            .write(&mut *out, format)
            .map_err(|error| error.or_in_file(Path::new("standard output")))?,
    }
    if let Some((path, header)) = args.c_header.as_ref().zip(header) {
        files::write_whole(path, |file| Ok(file.write_all(header.as_bytes())?))
            .map_err(|problem| Error::one(problem).in_file(path))?;
        out.done("wrote", path.display());
    }
    // The process is about to end, which frees it faster.
    std::mem::forget(graph);
    Ok(())
}

/// Both are made before either is written.
fn graph_and_header(args: &Arguments, out: &Console) -> Result<(Graph, Option<String>), Failure> {
    let inputs = args.inputs.as_ref().map(|path| args::load_archive(path, out)).transpose()?;
    let graph = args.model.legalize(inputs.as_ref().unwrap_or(&Tensors::new()), out)?;
    let prefix =
        args.c_header.as_ref().map(|path| path.file_stem().unwrap_or_default().to_string_lossy());
    let header = prefix.map(|prefix| graph.c_header(&prefix, inputs.as_ref())).transpose()?;
    Ok((graph, header))
}

fn format(args: &Arguments) -> Result<Format, &'static str> {
    match (args.format, args.file()) {
        (Some(Format::Flatbuffer), None) if io::stdout().is_terminal() => {
            Err("a flatbuffer is not for a terminal: add -o FILE.tosa")
        }
        (Some(format), _) => Ok(format),
        (None, None) => Ok(Format::Json),
        (None, Some(path)) => Format::from_path(path)
            .ok_or("end the output's name in .tosa, .json, .mlir, .txt or .dot, or add --format"),
    }
}
