//! The ERROR_IF rules of the specification: which operands an operator takes, and the shapes of
//! its results. The lowering infers with them, and the verifier checks with them.

mod element_types;
mod shape_values;
mod windows;

pub use element_types::{Needs, check_exists, check_zero_points};

use super::{Opcode, TosaOp};
use crate::nn::{Accumulation, Nn, is_permutation};
use crate::verify::control_flow_results;
use crate::{Constant, DType, Dim, Few, Graph, Guards, Listed, Result, Scalar, Shape, Type, Value};
use crate::{ensure, problem};

/// What a rule can know about an operand.
#[derive(Clone, Copy)]
pub struct Operand<'g> {
    pub ty: &'g Type,
    pub constant: Option<&'g Constant>,
    /// The entries of a shape operand, where they are known.
    pub dims: Option<&'g [Dim]>,
}

impl<'g> Operand<'g> {
    pub fn of(graph: &'g Graph, value: Value) -> Operand<'g> {
        Operand { ty: graph.ty(value), constant: graph.constant(value), dims: graph.dims(value) }
    }

    fn first_element(&self) -> Option<Scalar> {
        self.constant?.first()
    }

    fn entries(&self, name: &str, count: usize) -> Result<&'g [Dim]> {
        let dims = self.dims.ok_or_else(|| problem!(NotStatic, "{name} is not a known shape"))?;
        ensure!(dims.len() == count, "{name} has {} entries, and must have {count}", dims.len());
        Ok(dims)
    }
}

impl TosaOp {
    /// The shapes of the results, given operands of the right number and rank. It is `None` for
    /// operators whose results are only declared.
    pub fn result_shapes(
        &self,
        operands: &[Operand],
        regions: &[Graph],
        guards: &mut Guards,
    ) -> Result<Option<Vec<Shape>>> {
        use Opcode::*;
        let types = || operands.iter().map(|operand| operand.ty).collect::<Vec<_>>();
        Ok(Some(match self.code {
            Const | ConstShape | Custom | VariableRead => return Ok(None),
            Variable | VariableWrite => vec![],
            CondIf | WhileLoop => {
                let results =
                    control_flow_results(self.code == WhileLoop, &types(), regions, guards)?;
                results.into_iter().map(|ty| ty.shape).collect()
            }
            FFT2d | RFFT2d => vec![spectrum(self.code, &types(), guards)?; 2],
            _ if self.code.computes_shapes() => {
                let values = self.shape_value(operands, guards)?;
                values.iter().map(|dims| Shape::from_slice(&[dims.len().into()])).collect()
            }
            _ => vec![self.result_shape(operands, guards)?],
        }))
    }

    fn result_shape(&self, operands: &[Operand], guards: &mut Guards) -> Result<Shape> {
        use Opcode::*;
        let types: Few<_> = operands.iter().map(|operand| operand.ty).collect();
        let input = *types.first().ok_or_else(|| problem!(Invalid, "the input list is empty"))?;
        let rank = input.rank();
        let axis = || {
            let axis = self.int("axis");
            ensure!(
                usize::try_from(axis).is_ok_and(|a| a < rank),
                "axis {axis} is not an axis of {input}"
            );
            Ok(axis as usize)
        };
        // Where an operator is also in `nn`, so is its rule.
        let (like, count) = match self.code {
            Conv2d | Conv3d | DepthwiseConv2d => return windows::convolution(self, &types, guards),
            TransposeConv2d => return windows::transposed_convolution(self, &types, guards),
            AvgPool2d | MaxPool2d => return windows::pooling(self, input, guards),
            Resize => return windows::resize(operands, guards),
            Rescale => return rescale(self, &types, guards),
            Table | Negate => return Ok(input.shape.clone()),
            Mul => return broadcast(&types[..2], guards),
            ArgMax => {
                let mut shape = input.shape.clone();
                shape.remove(axis()?);
                return Ok(shape);
            }
            ReduceAll | ReduceAny | ReduceMax | ReduceMin | ReduceProduct | ReduceSum => {
                (Nn::Reduce { kind: crate::nn::Reduction::Max, axes: vec![axis()?] }, 1)
            }
            MatMul => {
                let [a, b] = [0, 1].map(|index| types[index].shape[0]);
                ensure!(guards.equal(a, b), "A has batch size {a}, and B has {b}");
                (Nn::MatMul { accumulation: Accumulation::default() }, 2)
            }
            Concat => (Nn::Concat { axis: axis()? }, types.len()),
            Reverse => (Nn::Reverse { axis: axis()? }, 1),
            Gather | Scatter => {
                // The type of the indices has no bearing on the shape.
                let (indices, mut types) = (types[1].with_dtype(DType::I32), types.to_vec());
                types[1] = &indices;
                let like = if self.code == Gather {
                    Nn::Gather { axis: 1, batch: 1 }
                } else {
                    Nn::Scatter
                };
                return Ok(like.infer_single(&types, guards)?.shape);
            }
            Pad => {
                let pads = operands[1].entries("padding", 2 * rank)?.as_chunks().0.to_vec();
                (Nn::Pad { pads, value: Scalar::Int(0) }, 1)
            }
            Reshape => {
                let count = operands[1].dims.map_or(0, <[_]>::len);
                (Nn::Reshape { shape: operands[1].entries("shape", count)?.to_vec() }, 1)
            }
            Slice => {
                let start = operands[1].entries("start", rank)?.to_vec();
                let size = operands[2].entries("size", rank)?.to_vec();
                (Nn::Slice { start, size, step: vec![1; rank] }, 1)
            }
            Tile => (Nn::Tile { multiples: operands[1].entries("multiples", rank)?.to_vec() }, 1),
            Transpose => {
                let perm = self.sizes("perms");
                let perms = Listed(self.ints("perms"));
                ensure!(
                    is_permutation(&perm, rank),
                    "perms {perms} is no permutation of {rank} axes"
                );
                (Nn::Transpose { perm }, 1)
            }
            _ => return broadcast(&types, guards),
        };
        Ok(like.infer_single(&types[..count], guards)?.shape)
    }
}

fn broadcast(operands: &[&Type], guards: &mut Guards) -> Result<Shape> {
    let (first, mut shape) = (operands[0], operands[0].shape.clone());
    for other in &operands[1..] {
        ensure!(other.rank() == first.rank(), "the ranks of {first} and {other} differ");
        for (joint, &size) in shape.iter_mut().zip(&other.shape) {
            let mismatch =
                || problem!(Invalid, "the shapes of {first} and {other} do not broadcast");
            *joint = guards.broadcast(*joint, size).ok_or_else(mismatch)?;
        }
    }
    Ok(shape)
}

fn spectrum(code: Opcode, parts: &[&Type], guards: &mut Guards) -> Result<Shape> {
    let mut shape = parts[0].shape.clone();
    let alike = parts.iter().all(|part| guards.same_shape(&part.shape, &shape));
    ensure!(alike, "input_real and input_imag differ in shape");
    for size in shape[1..].iter().filter_map(|dim| dim.size()) {
        ensure!(size.is_power_of_two(), "the size {size} is not a power of two");
    }
    if code == Opcode::RFFT2d {
        shape[2] = shape[2] / 2 + 1;
    }
    Ok(shape)
}

fn rescale(op: &TosaOp, operands: &[&Type], guards: &mut Guards) -> Result<Shape> {
    let input = operands[0];
    let channels = match (op.flag("per_channel"), input.shape.last()) {
        (false, _) => Dim::ONE,
        (true, Some(&last)) => last,
        (true, None) => {
            return Err(problem!(Invalid, "per_channel needs an input of rank 1 or more"));
        }
    };
    let multiplier = if op.flag("scale32") { DType::I32 } else { DType::I16 };
    for (name, ty, dtype) in
        [("multiplier", operands[1], multiplier), ("shift", operands[2], DType::I8)]
    {
        let fits = ty.dtype == dtype && guards.same_shape(&ty.shape, &[channels]);
        ensure!(fits, "{name} is {ty}, and must be {dtype}[{channels}]");
    }
    Ok(input.shape.clone())
}
