//! `tosalize verify`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::report::json;
use crate::{Surface, VerifyReport};

use super::Failure;
use super::args::TargetArgs;
use super::console::{Console, counted};

const EXAMPLES: &str = "\
Examples:
  tosalize verify model.tosa
  tosalize verify model.tosa --profile pro-int --extension int16 --level 8k";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A TOSA graph as .tosa, .json or .txt
    tosa: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn verify(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let report = crate::verify(&args.tosa, &args.target.target())?;
    let printed = if args.json {
        writeln!(out, "{}", json::verdict(&report, Surface::CommandLine))
    } else {
        print(&report, out)
    };
    let (path, count) = (args.tosa.display(), report.violations.len());
    // The verdict is the exit status even if nobody reads the list.
    if count > 0 {
        return Err(Failure::Verdict(format!("{path}: {}", counted(count, "violation"))));
    }
    printed?;
    out.done("verified", format_args!("{path}: it is legal"));
    Ok(())
}

fn print(report: &VerifyReport, out: &mut Console) -> io::Result<()> {
    report.violations.iter().try_for_each(|violation| writeln!(out, "{violation}"))?;
    print_needs(report, out)
}

pub fn print_needs(report: &VerifyReport, out: &mut Console) -> io::Result<()> {
    let [profiles, extensions] = report.needed_names().map(|names| names.join(", "));
    writeln!(out, "profiles: {}", if profiles.is_empty() { "either" } else { &profiles })?;
    writeln!(out, "extensions: {}", if extensions.is_empty() { "none" } else { &extensions })?;
    writeln!(out, "level: {}", report.needs.level)
}
