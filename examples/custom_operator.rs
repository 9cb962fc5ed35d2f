//! Legalizes a model that has an operator of its own, `com.example.RmsScale`.
//!
//! `cargo run --example custom_operator`

use tosalize::custom::{Node, Outputs};
use tosalize::{Format, Options};

/// `x / sqrt(mean(x²) + epsilon) · scale`, over the last axis.
fn rms_scale<'g>(node: &Node<'_, 'g>) -> Outputs<'g> {
    let (x, scale) = (node.input(0), node.input(1));
    let last = x.shape().len().checked_sub(1).ok_or("the input is a scalar")?;
    let size = ((x * x).reduce_mean(&[last]) + node.float("epsilon").unwrap_or(1e-6)).sqrt();
    Ok(vec![x / size * scale])
}

fn main() -> Result<(), tosalize::Error> {
    let mut options = Options::default();
    options.dynamic = true;
    options.custom_rule("com.example", "RmsScale", rms_scale);
    let graph = tosalize::legalize("examples/custom_operator.onnx", &options)?;
    println!("{}", graph.outputs()[0]);
    graph.write(std::io::stdout(), Format::Text)
}
