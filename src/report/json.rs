//! The JSON that `--json` prints, from which the Python package makes its reports too.

use serde_json::{Value as Json, json};

use super::outline::Named;
use super::summary::{Summary, operator_counts};
use super::timing::{Timing, milliseconds};
use crate::{Port, Problem, Surface, Target, TimedStep, VerifyReport};

pub fn summary(summary: &Summary, tensors: Option<&[Named]>, surface: Surface) -> Json {
    let listed = |tensors: &[Named]| tensors.iter().map(tensor).collect::<Json>();
    let mut result = json!({
        "inputs": listed(&summary.inputs),
        "outputs": listed(&summary.outputs),
        "operators": summary.operators,
        "weight_bytes": summary.weight_bytes,
        "multiply_accumulates": summary.multiply_accumulates,
        "open_sizes": summary.open_sizes(),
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
            [result["profiles"], result["extensions"]] = report.needed_names().map(Json::from);
            result["level"] = report.needs.level.to_string().into();
            let ports = graph.inputs().iter().chain(graph.outputs());
            let stored = |port: &Port| {
                port.quantization.map(|stored| json!({"name": port.name, "dtype": port.dtype, "scale": stored.scale, "zero_point": stored.zero_point}))
            };
            result["quantization"] = ports.filter_map(stored).collect();
            result["notes"] = graph.notes().into();
            result["tosa_operators"] = json!(operator_counts(graph.plain()));
        }
        Err(error) => {
            result["problems"] =
                error.problems().iter().map(|each| problem(each, surface)).collect()
        }
    }
    result
}

fn tensor((name, ty): &Named) -> Json {
    let (dtype, shape) = ty.as_ref().map(|ty| (ty.dtype, &ty.shape[..])).unzip();
    json!({"name": name, "dtype": dtype, "shape": shape})
}

pub fn verdict(report: &VerifyReport, surface: Surface) -> Json {
    let [profiles, extensions] = report.needed_names();
    json!({
        "legal": report.violations.is_empty(),
        "violations": report.violations.iter().map(|each| problem(each, surface)).collect::<Json>(),
        "profiles": profiles,
        "extensions": extensions,
        "level": report.needs.level.to_string(),
    })
}

pub fn problem(problem: &Problem, surface: Surface) -> Json {
    let problem = problem.worded_for(surface);
    json!({
        "kind": problem.kind().name(),
        "node": problem.node(),
        "operator": problem.operator(),
        "message": problem.message(),
        "remedy": problem.remedy(),
    })
}

pub fn timing(timing: &Timing) -> Json {
    let [least, median, most] = timing.spread().map(milliseconds);
    let mut result =
        json!({"median_ms": median, "min_ms": least, "max_ms": most, "runs": timing.runs()});
    let step = |TimedStep { kernel, detail, node, time }: &TimedStep| json!({"kernel": kernel, "detail": detail, "node": node, "ms": milliseconds(*time)});
    if let Some(steps) = &timing.steps {
        result["steps"] = steps.iter().map(step).collect();
    }
    result
}
