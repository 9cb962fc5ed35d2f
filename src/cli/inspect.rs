//! `tosalize inspect`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::{Value as Json, json};
use tosalize_dialects::problem;
use tosalize_interp::plan::Plan;

use super::Failure;
use super::args::ModelArgs;
use super::console::Console;
use super::verify::{needs, print_needs, problem_as_json};
use crate::inspect::outline::Named;
use crate::inspect::summary::{Summary, operator_counts};
use crate::{Error, Options, Port, Surface, Target, Tensors};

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
    model: ModelArgs,
}

pub fn inspect(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    if args.plan {
        return print_plan(args, out);
    }
    let options = args.model.options(&Tensors::new())?;
    let summary =
        out.working("inspecting", || Summary::of((&args.model.model).into(), &options))?;
    let tensors = args.shapes.then(|| summary.tensors());
    match args.json {
        true => writeln!(out, "{}", as_json(&summary, tensors.as_deref()))?,
        false => print(&summary, tensors.as_deref(), out)?,
    }
    Ok(())
}

fn print_plan(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let options = Options { dynamic: true, ..args.model.options(&Tensors::new())? };
    let graph = crate::legalize(&args.model.model, &options)?;
    let plan = match graph.is_dynamic() && graph.is_from_tosa {
        true => Err(problem!(NotStatic, "a dynamic TOSA file is planned for each set of shapes")
            .remedy("choose one with --shape")),
        false => Plan::new(&graph.ir),
    };
    Ok(write!(out, "{}", plan.map_err(|problem| Error::one(problem).in_file(&graph.path))?)?)
}

/// The symbols in the inputs' shapes.
fn open_sizes(summary: &Summary) -> BTreeSet<&'static str> {
    let shapes = summary.inputs.iter().flat_map(|(_, ty)| ty).flat_map(|ty| &ty.shape);
    shapes.flat_map(|dim| dim.symbols()).collect()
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
        open_sizes(summary).iter().map(|name| name.escape_debug().to_string()).collect();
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

fn as_json(summary: &Summary, tensors: Option<&[Named]>) -> Json {
    let listed = |tensors: &[Named]| tensors.iter().map(tensor_as_json).collect::<Json>();
    let mut result = json!({
        "inputs": listed(&summary.inputs),
        "outputs": listed(&summary.outputs),
        "operators": summary.operators,
        "weight_bytes": summary.weight_bytes,
        "multiply_accumulates": summary.multiply_accumulates,
        "open_sizes": open_sizes(summary),
        "assumptions": summary.guards.iter().map(ToString::to_string).collect::<Json>(),
        "legalizable": summary.legalized.is_ok(),
        "problems": [],
    });
    if let Some(tensors) = tensors {
        result["tensors"] = listed(tensors);
    }
    match &summary.legalized {
        Ok(graph) => {
            let report = graph.verify(&Target::default());
            [result["profiles"], result["extensions"]] = needs(&report).map(Json::from);
            result["level"] = report.needs.level.to_string().into();
            let ports = graph.inputs().iter().chain(graph.outputs());
            let stored = |port: &Port| {
                port.quantization.map(|stored| json!({"name": port.name, "dtype": port.dtype, "scale": stored.scale, "zero_point": stored.zero_point}))
            };
            result["quantization"] = ports.filter_map(stored).collect();
            result["notes"] = graph.notes().into();
            result["tosa_operators"] = json!(operator_counts(graph.plain()));
        }
        Err(error) => result["problems"] = error.problems().iter().map(problem_as_json).collect(),
    }
    result
}

fn tensor_as_json((name, ty): &Named) -> Json {
    let (dtype, shape) = ty.as_ref().map(|ty| (ty.dtype, &ty.shape[..])).unzip();
    json!({"name": name, "dtype": dtype, "shape": shape})
}
