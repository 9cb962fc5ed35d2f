//! `tosalize run`.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use crate::api::boundary;
use crate::io::files;
use crate::io::numpy;
use crate::{Error, Tensor};

use super::Failure;
use super::args::{self, ExecutionArgs, ModelArgs};
use super::console::{Console, counted};

const EXAMPLES: &str = "\
Examples:
  tosalize run model.onnx --inputs inputs.npz -o outputs.npz
  tosalize run model.tosa --input image=cat.npy --reference";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The archive to write, or - for standard output [default: print a summary of each output]
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

pub fn run(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let file = args.output.as_deref().map(args::output_file);
    match file {
        Some(Some(path)) if files::extension(path) == "npy" => {
            return Err(Failure::Usage("the outputs are an archive: end its name in .npz".into()));
        }
        Some(None) if io::stdout().is_terminal() => {
            return Err(Failure::Usage("an archive is not for a terminal: use -o FILE.npz".into()));
        }
        _ => {}
    }
    let (loaded, files_read) = files::noting_reads(|| {
        let inputs = args.execution.inputs(out)?;
        args.model.legalize(&inputs, out).map(|graph| (graph, inputs))
    });
    file.flatten().map_or(Ok(()), |path| args::refuse_to_replace(path, &files_read))?;
    let (graph, inputs) = loaded?;
    let outputs = out.working("running", || graph.run(&inputs, &args.execution.options()))?;
    boundary::notes(&graph, &inputs).for_each(|note| out.note(note));
    let mut seen = HashSet::new();
    let ports = graph.outputs().iter().filter(|port| seen.insert(&port.name));
    match file {
        Some(None) => {
            let tensors = ports.map(|port| (port.name.as_str(), &outputs[&port.name].0));
            files::buffered(out, |out| numpy::write_npz(tensors, out))
                .map_err(|problem| Error::one(problem).in_file(Path::new("standard output")))?;
        }
        Some(Some(path)) => {
            crate::save_npz(path, ports.map(|port| (&port.name, &outputs[&port.name])))?;
            out.done(
                "wrote",
                format_args!("{}: {}", path.display(), counted(outputs.len(), "output")),
            );
        }
        None => {
            for port in ports {
                writeln!(out, "{:?}: {}", port.name, summary(&outputs[&port.name]))?;
            }
        }
    }
    Ok(())
}

fn summary(tensor: &Tensor) -> String {
    let mut values = tensor.to_f64();
    let count = values.len();
    values.retain(|value| !value.is_nan());
    let mut summary = format!("{tensor:?}");
    if values.len() > 1 {
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        summary += &format!("\n  min {}, mean {}, max {}", short(least), short(mean), short(most));
    }
    if values.len() < count {
        summary += &format!("\n  {} NaN", count - values.len());
    }
    summary
}

/// Whole numbers exactly, and others to the precision of an f32.
fn short(value: f64) -> String {
    let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
    if is_whole { value.to_string() } else { format!("{:?}", value as f32) }
}
