//! `tosalize inspect`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Failure;
use super::args::ModelArgs;
use super::console::Console;
use super::verify::print_needs;
use crate::report::json;
use crate::report::outline::Named;
use crate::report::summary::{Summary, operator_counts};
use crate::{Options, Surface, Target, Tensors};

const EXAMPLES: &str = "\
Examples:
  tosalize inspect model.onnx
  tosalize inspect model.onnx --shapes --json
  tosalize inspect model.onnx --plan";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Also list every tensor
    #[arg(long)]
    shapes: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Print the loops, views and buffers with which the interpreter runs the graph
    #[arg(long, conflicts_with_all = ["shapes", "json"])]
    plan: bool,
    #[command(flatten)]
    pub model: ModelArgs,
}

pub fn inspect(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    if args.plan {
        return print_plan(args, out);
    }
    let options = args.model.options(&Tensors::new())?;
    let summary = out.working("inspecting", || Summary::of(args.model.source(), &options))?;
    let tensors = args.shapes.then(|| summary.tensors());
    match args.json {
        true => {
            writeln!(out, "{}", json::summary(&summary, tensors.as_deref(), Surface::CommandLine))?
        }
        false => print(&summary, tensors.as_deref(), out)?,
    }
    Ok(())
}

fn print_plan(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let options = Options { dynamic: true, ..args.model.options(&Tensors::new())? };
    Ok(write!(out, "{}", crate::legalize(args.model.source(), &options)?.printed_plan()?)?)
}

fn print(summary: &Summary, tensors: Option<&[Named]>, out: &mut Console) -> io::Result<()> {
    print_tensors("inputs", &summary.inputs, out)?;
    print_tensors("outputs", &summary.outputs, out)?;
    tensors.map_or(Ok(()), |tensors| print_tensors("tensors", tensors, out))?;
    print_counts("operators", &summary.operators, out)?;
    writeln!(out, "weights: {} bytes", summary.weight_bytes)?;
    let products = summary.multiply_accumulates.map_or("unknown".into(), |dim| dim.to_string());
    writeln!(out, "multiply-accumulates: {products}")?;
    let open: Vec<_> =
        summary.open_sizes().iter().map(|name| name.escape_debug().to_string()).collect();
    if !open.is_empty() {
        writeln!(
            out,
            "open sizes: {} (fix them with --dim or --shape, or keep them with --dynamic)",
            open.join(", ")
        )?;
    }
    summary.guards.iter().try_for_each(|guard| writeln!(out, "assumes: {guard}"))?;
    match &summary.legalized {
        Ok(graph) => {
            if !graph.is_from_tosa {
                print_counts("TOSA operators", &operator_counts(graph.plain()), out)?;
            }
            graph.notes().iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
            print_needs(&graph.verify(&Target::default()), out)
        }
        Err(error) => {
            writeln!(out, "cannot be legalized: {}", error.worded_for(Surface::CommandLine))
        }
    }
}

fn print_tensors(title: &str, tensors: &[Named], out: &mut Console) -> io::Result<()> {
    writeln!(out, "{title}:")?;
    tensors.iter().try_for_each(|(name, ty)| match ty {
        Some(ty) => writeln!(out, "  {name:?}: {ty}"),
        None => writeln!(out, "  {name:?}: unknown"),
    })
}

fn print_counts(
    title: &str,
    counts: &BTreeMap<String, usize>,
    out: &mut Console,
) -> io::Result<()> {
    writeln!(out, "{title}: {}", counts.values().sum::<usize>())?;
    let mut rows: Vec<_> = counts.iter().collect();
    rows.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    rows.iter().try_for_each(|(name, count)| writeln!(out, "{count:7} {}", name.escape_debug()))
}
