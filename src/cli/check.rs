//! `tosalize check`.

use std::io::Write;
use std::path::PathBuf;
use std::{panic, thread};

use super::Failure;
use super::args::{ExecutionArgs, ModelArgs, load_archive};
use super::console::{Console, counted};
use crate::check::TRACT_THREAD;
use crate::{Agreement, CheckOptions, CheckReport, Options, Tensors};

const EXAMPLES: &str = "\
Examples:
  tosalize check model.onnx --dim batch=1
  tosalize check model.onnx --inputs inputs.npz --expected outputs.npz
  tosalize check model.onnx --quantize int8 --calibration samples.npz --inputs others.npz";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// An archive with the value of every output [default: what another engine computes]
    #[arg(long, value_name = "Y.npz")]
    expected: Option<PathBuf>,
    /// The seed of the inputs that are made up when none are given
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The error allowed in proportion to each expected value [default: by type]
    #[arg(long, value_name = "X", value_parser = tolerance)]
    rtol: Option<f64>,
    /// The error allowed on top of that [default: by type and magnitude]
    #[arg(long, value_name = "X", value_parser = tolerance)]
    atol: Option<f64>,
    /// With --quantize, the least signal-to-noise ratio of an output, in dB [default: 20]
    #[arg(long, value_name = "DB", requires = "quantize", allow_negative_numbers = true)]
    min_snr: Option<f64>,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

pub fn check(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let check = CheckOptions {
        inputs: args.execution.inputs(out)?,
        expected: args.expected.as_ref().map(|path| load_archive(path, out)).transpose()?,
        seed: args.seed,
        rtol: args.rtol,
        atol: args.atol,
        min_snr: args.min_snr,
        run: args.execution.options(),
    };
    let options = args.model.options(&Tensors::new())?;
    silence_tract();
    let CheckReport { outputs: agreements, notes, compared_with } = out
        .reporting("checking", |progress| {
            crate::check(args.model.source(), &Options { progress, ..options }, &check)
        })?;
    notes.iter().for_each(|note| out.note(note));
    for Agreement { output, max_error, signal_to_noise } in &agreements {
        let ratio = signal_to_noise.map(|decibels| format!(", signal to noise {decibels:.2} dB"));
        writeln!(out, "{output:?}: largest error {max_error:.2e}{}", ratio.unwrap_or_default())?;
    }
    let given = args.expected.as_ref().map(|path| path.display().to_string());
    let witness = compared_with.or(given).unwrap_or_default();
    let outputs = counted(agreements.len(), "output");
    out.done("checked", format_args!("{outputs} against {witness}: no mismatch"));
    Ok(())
}

/// The error says that tract crashed, and its backtrace would look like ours.
fn silence_tract() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |details| {
        if thread::current().name() != Some(TRACT_THREAD) {
            report(details);
        }
    }));
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&value| value >= 0.0).ok_or("write a number that is not negative")
}
