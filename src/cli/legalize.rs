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
  tosalize legalize model.onnx --quantize int8 --calibration samples.npz -o model.tosa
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
    /// Also write a page that shows where the error of --quantize arises
    #[arg(long, value_name = "FILE.html", requires = "quantize")]
    report: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelArgs,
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
    let texts = [
        ("--c-header", &args.c_header, header),
        ("--report", &args.report, args.report.as_ref().and_then(|_| graph.quantization_report())),
    ];
    let texts: Vec<_> = texts
        .into_iter()
        .filter_map(|(flag, path, text)| Some((flag, path.as_deref()?, text?)))
        .collect();
    let mut taken = Vec::from_iter(args.file().map(|path| ("-o", std::path::absolute(path).ok())));
    for &(flag, path, _) in &texts {
        args::refuse_to_replace(path, &files_read)?;
        let path = std::path::absolute(path).ok();
        if let Some((other, _)) = taken.iter().find(|(_, other)| *other == path) {
            return Err(Failure::Usage(format!("{other} and {flag} name the same file")));
        }
        taken.push((flag, path));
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
    for (_, path, text) in texts {
        files::write_whole(path, |file| Ok(file.write_all(text.as_bytes())?))
            .map_err(|problem| Error::one(problem).in_file(path))?;
        out.done("wrote", path.display());
    }
    if let Some(accuracy) = graph.accuracy.as_ref().filter(|accuracy| !accuracy.outputs.is_empty())
    {
        let ratios = accuracy
            .outputs
            .iter()
            .map(|each| format!("{:.1} dB in {:?}", each.signal_to_noise, each.name));
        let (ratios, samples) =
            (ratios.collect::<Vec<_>>().join(", "), counted(accuracy.samples, "sample"));
        out.done(
            "quantized",
            format_args!("with a signal-to-noise ratio of {ratios}, on {samples}"),
        );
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
