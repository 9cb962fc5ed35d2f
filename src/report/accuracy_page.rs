//! One self-contained HTML page on the accuracy of a quantized model. It has no script.

use tosalize_dialects::Origin;
use tosalize_quantize::{Accuracy, LayerAccuracy, TensorAccuracy, Width};

const COSTLIEST: usize = 8;
/// A tensor with no error at all is drawn here, in decibels.
const CEILING: f64 = 100.0;

pub fn page(model: &str, accuracy: &Accuracy) -> String {
    let (model, samples) = (escaped(model), accuracy.samples);
    let outputs = accuracy.outputs.iter().map(|output| {
        vec![
            escaped(&output.name),
            format!("{:.1}", output.signal_to_noise),
            format!("{:.3e}", output.max_error),
        ]
    });
    let outputs = table("outputs", &["Output", "Signal to noise, dB", "Largest error"], outputs);
    let multiplies = |width| {
        accuracy.layers.iter().filter(|x| x.width >= width).fold(0.0, |sum, x| sum + x.multiplies)
    };
    let wide = 100.0 * multiplies(Width::Wide) / multiplies(Width::Narrow).max(1.0);
    let mut costliest: Vec<_> = accuracy.layers.iter().collect();
    costliest.sort_by(|a, b| noise(b).total_cmp(&noise(a)));
    let costliest = layers("costliest", costliest.into_iter().take(COSTLIEST));
    let (plot, all) = (plot(&accuracy.tensors), layers("layers", accuracy.layers.iter()));
    let style = include_str!("accuracy_page.css");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Quantization of {model}</title>
<style>{style}</style>
<h1>Quantization of {model}</h1>
<p>Against the float model, on the first {samples} calibration samples. {wide:.1}% of the multiply-accumulates have a 16-bit operand.</p>
{outputs}
<h2>The error along the network</h2>
<p>The ratio of signal to noise in each tensor of <b class="i8">8 bits</b> or <b class="i16">16 bits</b>, in the order of computing. Point at one for its name.</p>
{plot}
<h2>The layers that cost the most</h2>
<p>The decibels are estimates of what rounding a layer's own input, or its own weights, does to its result.</p>
{costliest}
<h2>All layers</h2>
{all}
</html>
"#
    )
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn name(origin: &Origin) -> String {
    let operator = origin.operator().map(|operator| format!(" ({operator})")).unwrap_or_default();
    escaped(&format!("{}{operator}", origin.name().unwrap_or_default()))
}

fn noise(layer: &LayerAccuracy) -> f64 {
    let all = [Some(layer.operands_signal_to_noise), layer.weights_signal_to_noise];
    all.into_iter().flatten().map(|decibels| 10f64.powf(-decibels / 10.0)).sum()
}

/// The cells are HTML.
fn table(id: &str, heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows.map(|cells| ["<tr><td>", &cells.join("<td>"), "\n"].concat()).collect();
    format!("<table id=\"{id}\">\n<tr><th>{}\n{rows}</table>", heads.join("<th>"))
}

fn layers<'l>(id: &str, layers: impl Iterator<Item = &'l LayerAccuracy>) -> String {
    let row = |layer: &LayerAccuracy| {
        let (dtype, [least, greatest]) = (layer.width.dtype(), layer.range);
        vec![
            name(&layer.origin),
            format!("<b class=\"{dtype}\">{}</b>", dtype.bits()),
            format!("{least:.3} to {greatest:.3}"),
            if layer.has_channel_scales { "by channel" } else { "one" }.into(),
            layer.weights.to_string(),
            layer.multiplies.to_string(),
            format!("{:.1}", layer.operands_signal_to_noise),
            layer
                .weights_signal_to_noise
                .map(|decibels| format!("{decibels:.1}"))
                .unwrap_or_default(),
        ]
    };
    let heads =
        ["Layer", "Bits", "Input range", "Scales", "Weights", "MACs", "Input, dB", "Weights, dB"];
    table(id, &heads, layers.map(row))
}

fn plot(tensors: &[TensorAccuracy]) -> String {
    let ([width, height], [left, margin]) = ([1000.0, 260.0], [56.0, 12.0]);
    let decibels = |tensor: &TensorAccuracy| tensor.signal_to_noise.clamp(0.0, CEILING);
    let top = (tensors.iter().map(decibels).fold(10.0, f64::max) / 10.0).ceil() * 10.0;
    let x =
        |index: usize| left + (width - left - margin) * (index as f64 + 0.5) / tensors.len() as f64;
    let y = |decibels: f64| height - margin - (height - 2.0 * margin) * decibels / top;
    let mut shapes = vec![];
    for level in (0..=top as u32).step_by(10) {
        let y = y(level.into());
        shapes.push(format!(r#"<line x1="{left}" x2="{width}" y1="{y:.1}" y2="{y:.1}"/><text x="0" y="{y:.1}" dy="4">{level} dB</text>"#));
    }
    let points = || {
        tensors.iter().enumerate().map(|(index, tensor)| (x(index), y(decibels(tensor)), tensor))
    };
    let line: Vec<_> = points().map(|(x, y, _)| format!("{x:.1},{y:.1}")).collect();
    shapes.push(format!(r#"<polyline points="{}"/>"#, line.join(" ")));
    for (x, y, tensor) in points() {
        let (class, name, decibels) =
            (tensor.width.dtype(), name(&tensor.origin), tensor.signal_to_noise);
        shapes.push(format!(r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="4"><title>{name}: {decibels:.1} dB</title></circle>"#));
    }
    format!("<svg viewBox=\"0 0 {width} {height}\" role=\"img\">\n{}\n</svg>", shapes.join("\n"))
}
