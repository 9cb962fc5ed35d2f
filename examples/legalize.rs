//! Legalizes a model once, and runs it at three batch sizes.
//!
//! ```text
//! cargo run --example legalize
//! ```

use tosalize::{Error, Options, RunOptions, Tensor, Tensors};

fn main() -> Result<(), Error> {
    let mut options = Options::default();
    options.dynamic = true;
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tiny_cnn.onnx");
    let graph = tosalize::legalize(model, &options)?;
    println!("{} -> {}", graph.inputs()[0], graph.outputs()[0]);

    let mut runner = graph.prepare(&RunOptions::default())?;
    for batch in 1..=3 {
        let image = Tensor::new(&[batch, 3, 16, 16], vec![0.5f32; batch * 3 * 16 * 16])?;
        let outputs = runner.run(&Tensors::from([("image".into(), image)]))?;
        println!("{:?}", outputs["scores"]);
    }
    Ok(())
}
