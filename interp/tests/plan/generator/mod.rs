//! Turns any bytes into a valid TOSA graph with inputs and expected results. The fuzzer shares this.
//!
//! The reference kernels compute each operator as it is added. One that breaks a rule, or whose
//! result TOSA leaves undefined, is left out, and the graph goes on without it.
//!
//! An error in one float would grow without bound in later operators, so results are kept exact:
//! what is summed is first made small and whole, and a transcendental function is always an output.

mod builder;
mod choices;
mod control_flow;
mod elementwise;
mod movement;
mod operands;
mod products;
mod windows;

use tosalize_dialects::{DType, Dim, Value};

pub use builder::Generated;
use builder::{Builder, SYMBOL};

const MOST_ADDITIONS: usize = 24;

pub fn generate(bytes: &[u8]) -> Generated {
    let mut builder = Builder::new(bytes);
    let first = first_input(&mut builder);
    builder.offer(first);
    for _ in 0..MOST_ADDITIONS {
        if builder.choices.are_used_up() {
            break;
        }
        grow(&mut builder);
    }
    builder.finish()
}

/// A quarter of the graphs have a symbolic size, which this input gives its value.
fn first_input(builder: &mut Builder) -> Value {
    let rank = 1 + builder.choices.below(5);
    let mut shape = builder.any_shape(rank);
    if builder.choices.one_in(4) {
        let axis = builder.choices.below(rank);
        builder.symbol_value = builder.size_of(shape[axis]);
        shape[axis] = Dim::symbol(SYMBOL);
    }
    let dtype = builder.choices.pick(&[DType::F32, DType::F32, DType::I8, DType::I32, DType::F16]);
    let tensor = builder.any_tensor(dtype, &builder.sizes_of(&shape));
    builder.input(tensor, &shape)
}

/// Adds an operator, with what its operands need, to an earlier value.
fn grow(builder: &mut Builder) {
    let x = builder.earlier_value();
    let result = match builder.choices.below(24) {
        0..=1 => elementwise::unary(builder, x),
        2..=5 => elementwise::binary(builder, x),
        6 => elementwise::transcendental(builder, x),
        7 => elementwise::conversion(builder, x),
        8 => elementwise::with_parameters(builder, x),
        9..=11 => movement::view(builder, x),
        12..=13 => movement::enlargement(builder, x),
        14 => movement::indexing(builder, x),
        15 => products::matmul(builder, x),
        16..=17 => products::convolution(builder, x),
        18 => products::special(builder, x),
        19..=20 => windows::reduction(builder, x),
        21..=22 => windows::resampling(builder, x),
        _ => control_flow::any(builder, x, grow),
    };
    if let Some(result) = result {
        builder.offer(result);
    }
}
