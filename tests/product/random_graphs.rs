//! Seeded random graphs of the operators whose layout the optimizer changes. Sizes are often equal,
//! so that a lost transpose changes no shape.

use fastrand::Rng;
use serde_json::json;
use tosalize::{Model, Options, RunOptions, Tensor, Tensors};

use crate::assert_agrees_with_tract;
use crate::onnx::{F32, Onnx, values};

struct Growing {
    random: Rng,
    model: Onnx,
    /// The shape of each tensor `t0`, `t1`, ... Its first axis is the batch, which stays in place.
    shapes: Vec<[usize; 4]>,
}

impl Growing {
    fn step(&mut self) {
        let (random, count) = (&mut self.random, self.shapes.len());
        let source = random.usize(count.saturating_sub(2)..count);
        let (mut shape, axis) = (self.shapes[source], random.usize(1..4));
        let twin = random
            .choice((0..count).filter(|&other| self.shapes[other] == shape).collect::<Vec<_>>())
            .unwrap();
        let (model, c) = (self.model.clone(), format!("c{count}"));
        let line = |operator: &str, more: &str| format!("t{count} = {operator} t{source} {more}");
        self.model = match random.u32(0..13) {
            0 | 1 => {
                let (filters, size, stride) =
                    (random.usize(2..5), random.usize(1..4), random.usize(1..3));
                let model = model.weight(&c, &[filters, shape[1], size, size]);
                shape = [
                    0,
                    filters,
                    (shape[2] + 2 - size) / stride + 1,
                    (shape[3] + 2 - size) / stride + 1,
                ];
                let product = format!("p{count} = Conv t{source} {c}");
                model
                    .node(&product, json!({"pads": [1, 1, 1, 1], "strides": [stride, stride]}))
                    .op(&format!("t{count} = Sin p{count}"))
            }
            2 => model.node(
                &line(["MaxPool", "AveragePool"][random.usize(..2)], ""),
                json!({"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
            ),
            3 => model
                .weight(&c, &[shape[1]])
                .op(&line("BatchNormalization", &format!("{c} {c} {c} {c}"))),
            4 => {
                let mut perm = [0, 1, 2, 3];
                random.shuffle(&mut perm[1..]);
                shape = perm.map(|axis| shape[axis]);
                model.node(&line("Transpose", ""), json!({"perm": perm}))
            }
            5 => {
                shape[1..].rotate_left(1);
                model.ints(&c, &shape.map(|size| size as i64)).op(&line("Reshape", &c))
            }
            6 => model.op(&line(["Add", "Sub", "Max"][random.usize(..3)], &format!("t{twin}"))),
            7 => model
                .weight(&c, &[&[shape[axis]], &[1, 1][..3 - axis]].concat())
                .op(&line("Mul", &c)),
            8 => {
                let mean = format!("m{count} = ReduceMean t{source}");
                model.node(&mean, json!({"axes": [axis]})).op(&line("Sub", &format!("m{count}")))
            }
            9 => {
                shape[axis] *= 2;
                model.node(&line("Concat", &format!("t{twin}")), json!({"axis": axis}))
            }
            10 => {
                let picks: Vec<_> = (0..3).map(|_| random.i64(0..shape[axis] as i64)).collect();
                shape[axis] = 3;
                model.ints(&c, &picks).node(&line("Gather", &c), json!({"axis": axis}))
            }
            11 => {
                let model = model.weight(&c, &[shape[3], 4]);
                shape[3] = 4;
                model.op(&line("MatMul", &c))
            }
            _ => model.node(&line("Softmax", ""), json!({"axis": axis})),
        };
        self.shapes.push(shape);
    }
}

/// With the input `t0: [batch, 4, 4, 4]`.
fn random_model(seed: u64) -> Model {
    let model = Onnx::default().input("t0", F32, "batch 4 4 4");
    let mut growing = Growing { random: Rng::with_seed(seed), model, shapes: vec![[0, 4, 4, 4]] };
    (0..8).for_each(|_| growing.step());
    growing.model.returning("t5 t7 t8")
}

fn with_batch(batch: usize) -> Options {
    let mut options = Options::default();
    options.dims.insert("batch".into(), batch);
    options
}

fn results(graph: &tosalize::Graph, batch: usize) -> Vec<f64> {
    let inputs = Tensors::from([(
        "t0".into(),
        Tensor::new(&[batch, 4, 4, 4], values(batch * 64, true)).unwrap(),
    )]);
    graph.run(&inputs, &RunOptions::default()).unwrap().values().flat_map(Tensor::to_f64).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], seed: u64) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-3 * (1.0 + b.abs());
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_near),
        "seed {seed}"
    );
}

#[test]
fn the_optimized_form_the_literal_form_and_tract_agree() {
    for seed in 0..60 {
        let (model, optimized, mut literal) = (random_model(seed), with_batch(2), with_batch(2));
        literal.optimize = false;
        let [found, expected] = [&optimized, &literal]
            .map(|options| results(&tosalize::legalize(model.clone(), options).unwrap(), 2));
        assert_near(&found, &expected, seed);
        assert_agrees_with_tract(&model, &optimized);
    }
}

#[test]
fn binding_a_size_before_legalizing_is_as_binding_it_after() {
    let mut open = Options::default();
    open.dynamic = true;
    for seed in 100..140 {
        let dynamic = tosalize::legalize(random_model(seed), &open).unwrap();
        for batch in [1, 3] {
            let fixed = tosalize::legalize(random_model(seed), &with_batch(batch)).unwrap();
            assert_near(&results(&dynamic, batch), &results(&fixed, batch), seed);
        }
    }
}
