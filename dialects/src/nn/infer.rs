//! The type rules of `nn`. Users read these messages, so they speak of tensors and not of the IR.

use super::{
    Accumulation, Func, Layout, Nn, Reduction, Span, integer_rules, is_permutation, permuted,
};
use crate::verify::control_flow_results;
use crate::{DType, Dim, Few, Graph, Guards, Listed, Result, Shape, Type, ensure, problem};

impl Nn {
    /// The result types, or the rule that the operands break.
    pub fn infer(
        &self,
        operands: &[&Type],
        regions: &[Graph],
        guards: &mut Guards,
    ) -> Result<Vec<Type>> {
        match self {
            Nn::If | Nn::While => {
                control_flow_results(*self == Nn::While, operands, regions, guards)
            }
            _ => Ok(vec![self.infer_single(operands, guards)?]),
        }
    }

    /// The result type of an operator without regions.
    pub fn infer_single(&self, operands: &[&Type], guards: &mut Guards) -> Result<Type> {
        match (self, operands) {
            (Nn::Map(func), _) => {
                let dtypes: Few<_> = operands.iter().map(|ty| ty.dtype).collect();
                Ok(Type { dtype: func.result_dtype(&dtypes)?, shape: broadcast(operands, guards)? })
            }
            (Nn::Reduce { kind, axes }, [x]) => {
                let numeric = x.dtype != DType::Bool;
                ensure!(
                    numeric || matches!(kind, Reduction::Max | Reduction::Min),
                    "cannot add up bool"
                );
                ensure!(
                    axes.is_sorted_by(|a, b| a < b),
                    "the axes {axes:?} repeat or are unsorted"
                );
                axes.iter().try_fold((*x).clone(), |ty, &axis| with_size(&ty, axis, Dim::ONE))
            }
            (&Nn::ArgMax { axis }, [x]) => {
                let result = with_size(x, axis, Dim::ONE)?.with_dtype(DType::I32);
                ensure!(x.shape[axis] != 0, "an empty axis has no maximum");
                Ok(result)
            }
            (&Nn::Softmax { axis }, [x]) => {
                ensure!(x.dtype.is_float(), "softmax needs floats, not {}", x.dtype);
                size(x, axis).map(|_| (*x).clone())
            }
            (&Nn::BatchNorm { axis, .. }, [x, statistics @ ..]) if statistics.len() == 4 => {
                let channels = size(x, axis)?;
                for ty in statistics {
                    let fits = guards.same_shape(&ty.shape, &[channels]) && ty.dtype.is_float();
                    ensure!(
                        fits && x.dtype.is_float(),
                        "{x} has {channels} channels, but a statistic is {ty}"
                    );
                }
                Ok((*x).clone())
            }
            (&Nn::MatMul { accumulation }, [a, b]) => matmul(a, b, accumulation, guards),
            (Nn::Conv { layout, window, groups, accumulation }, [_, _] | [_, _, _]) => {
                let result =
                    convolution(operands, *layout, window, *groups, *accumulation, guards)?;
                slide(result, *layout, window, Span::output, guards)
            }
            (Nn::ConvTranspose { layout, window, groups, accumulation }, [_, _] | [_, _, _]) => {
                let result =
                    convolution(operands, *layout, window, *groups, *accumulation, guards)?;
                slide(result, *layout, window, Span::transposed_output, guards)
            }
            (Nn::Pool { kind, layout, window, zero_points }, [x]) => {
                integer_rules::check_pool(*kind, *zero_points, x)?;
                slide((*x).clone(), *layout, window, Span::output, guards)
            }
            (Nn::Resize { layout, axes, bilinear }, [x]) => {
                ensure!(x.rank() == 4, "an image has rank 4, unlike {x}");
                let first = layout.spatial_axes(4).start;
                let dtype = match x.dtype {
                    DType::I8 if *bilinear => DType::I32,
                    DType::I16 if *bilinear => DType::I48,
                    other => other,
                };
                with_size(
                    &with_size(&x.with_dtype(dtype), first, axes[0].length)?,
                    first + 1,
                    axes[1].length,
                )
            }
            (&Nn::Gather { axis, batch }, [data, indices]) => {
                gather(data, indices, axis, batch, guards)
            }
            (Nn::Scatter, [data, indices, updates]) => {
                ensure!(
                    data.rank() == 3 && indices.rank() == 2,
                    "cannot scatter {indices} into {data}"
                );
                let gathered = gather(data, indices, 1, 1, guards)?;
                let fits = guards.same_shape(&gathered.shape, &updates.shape);
                ensure!(
                    fits && updates.dtype == data.dtype,
                    "the updates are {updates}, not {gathered}"
                );
                Ok((*data).clone())
            }
            (&Nn::Concat { axis }, [_, ..]) => concat(operands, axis, guards),
            (&Nn::Rescale { zero_points, to, rounding }, &[x, multipliers, shifts]) => {
                integer_rules::rescale([x, multipliers, shifts], zero_points, to, rounding, guards)
            }
            (Nn::Table, [x, table]) => integer_rules::table(x, table),
            (&Nn::Unpack { bits }, [x]) => {
                ensure!(
                    x.dtype == DType::I8 && x.rank() > 0 && [2, 4, 8].contains(&bits),
                    "{x} cannot hold codes of {bits} bits"
                );
                let (last, dtype) = (x.rank() - 1, if bits == 8 { DType::I32 } else { x.dtype });
                with_size(&x.with_dtype(dtype), last, x.shape[last] * i64::from(8 / bits))
            }
            (Nn::DefineSize { .. }, [x]) => Ok((*x).clone()),
            (&Nn::Iota { length }, []) => Ok(Type::new(DType::I32, [length])),
            (_, [x]) if self.moves_data() => movement(self, x, guards),
            _ => Err(problem!(Invalid, "the operator cannot take {} operands", operands.len())),
        }
    }
}

impl Func {
    fn result_dtype(self, operands: &[DType]) -> Result<DType> {
        use Func::*;
        let number = |dtype: DType| dtype != DType::Bool;
        let result = match (self, operands) {
            (Abs | Neg | Clamp { .. }, &[x]) if number(x) => x,
            (Not, &[x]) if !x.is_float() => x,
            (Clz, &[x]) if x.is_integer() => x,
            (Ceil | Floor | Round | Exp | Log | Sin | Cos, &[x]) if x.is_float() => x,
            (Tanh | Sigmoid | Erf | Reciprocal | Rsqrt | Sqrt, &[x]) if x.is_float() => x,
            (Cast { to }, &[_]) => to,
            (Saturate { to }, &[x]) if x.is_float() && to.is_integer() => to,
            (Add | Sub | Mul | Div | Rem | Pow, &[a, b]) if a == b && number(a) => a,
            (Max | Min, &[a, b]) if a == b => a,
            (And | Or | Xor, &[a, b]) if a == b && !a.is_float() => a,
            (ShiftLeft | ShiftRight | ShiftRightLogical, &[a, b]) if a == b && a.is_integer() => a,
            (ShiftRightRounded, &[a @ (DType::I8 | DType::I16 | DType::I32), b]) if a == b => a,
            (MulShift { shift: 1..=63 }, &[DType::I32, DType::I32]) => DType::I32,
            (Equal | Greater | GreaterEqual, &[a, b]) if a == b => DType::Bool,
            (Select, &[DType::Bool, a, b]) if a == b => a,
            (Quantize { to, .. }, &[x, scale, zero])
                if x == scale && x.is_float() && zero == to && to.is_integer() =>
            {
                to
            }
            (Dequantize, &[x, scale, zero]) if x == zero && x.is_integer() && scale.is_float() => {
                scale
            }
            _ => {
                return Err(problem!(
                    Invalid,
                    "{self:?} is not defined on the types {}",
                    Listed(operands)
                ));
            }
        };
        Ok(result)
    }
}

fn size(ty: &Type, axis: usize) -> Result<Dim> {
    ty.shape.get(axis).copied().ok_or_else(|| problem!(Invalid, "{ty} has no axis {axis}"))
}

fn with_size(ty: &Type, axis: usize, to: Dim) -> Result<Type> {
    size(ty, axis)?;
    let mut result = ty.clone();
    result.shape[axis] = to;
    Ok(result)
}

fn broadcast(operands: &[&Type], guards: &mut Guards) -> Result<Shape> {
    let rank = operands.iter().map(|ty| ty.rank()).max().unwrap_or(0);
    let mut shape = Shape::from_elem(Dim::ONE, rank);
    for ty in operands {
        for (joint, &size) in shape.iter_mut().rev().zip(ty.shape.iter().rev()) {
            *joint = guards.broadcast(*joint, size).ok_or_else(|| {
                let shapes: Vec<_> =
                    operands.iter().map(|ty| Listed(&ty.shape).to_string()).collect();
                problem!(Invalid, "the shapes {} do not broadcast", shapes.join(" and "))
            })?;
        }
    }
    Ok(shape)
}

fn matmul(a: &Type, b: &Type, accumulation: Accumulation, guards: &mut Guards) -> Result<Type> {
    let ([batch_a @ .., rows, inner_a], [batch_b @ .., inner_b, columns]) =
        (&a.shape[..], &b.shape[..])
    else {
        return Err(problem!(Invalid, "{a} and {b} are not both matrices"));
    };
    let fits = guards.equal(*inner_a, *inner_b) && a.rank() == b.rank();
    ensure!(
        fits,
        "the shapes {} and {} do not fit a matrix product",
        Listed(&a.shape),
        Listed(&b.shape)
    );
    let batches = [batch_a, batch_b].map(|batch| Type::new(a.dtype, batch.iter().copied()));
    let batch = broadcast(&[&batches[0], &batches[1]], guards)?;
    Ok(Type::new(
        accumulation.result_dtype(a.dtype, b.dtype)?,
        batch.into_iter().chain([*rows, *columns]),
    ))
}

/// The input's type, with the channels and the element type of the result.
fn convolution(
    operands: &[&Type],
    layout: Layout,
    window: &[Span],
    groups: usize,
    accumulation: Accumulation,
    guards: &mut Guards,
) -> Result<Type> {
    let (x, weights, rank) = (operands[0], operands[1], window.len() + 2);
    let ranks_fit = x.rank() == rank && weights.rank() == rank;
    ensure!(ranks_fit, "the input {x} and the weights {weights} must both have rank {rank}");
    let kernel: Vec<_> = window.iter().map(|span| Dim::from(span.size)).collect();
    let fits = guards.same_shape(&weights.shape[layout.spatial_axes(rank)], &kernel);
    ensure!(fits, "the kernel size {} is not that of the weights {weights}", Listed(&kernel));
    let axis = layout.channel_axis(rank);
    let (found, expected, filters) =
        (x.shape[axis], weights.shape[axis] * groups, weights.shape[0]);
    ensure!(groups > 0, "the number of groups must be at least 1");
    ensure!(
        guards.equal(found, expected),
        "the input has {found} channels, but the weights expect {expected}"
    );
    ensure!(
        guards.equal(filters % groups, 0),
        "{filters} output channels do not divide into {groups} groups"
    );
    let dtype = accumulation.result_dtype(x.dtype, weights.dtype)?;
    if let Some(bias) = operands.get(2) {
        let fits = bias.dtype == dtype && guards.same_shape(&bias.shape, &[filters]);
        ensure!(fits, "the bias is {bias}, but the output channels need {dtype}[{filters}]");
    }
    Ok(with_size(x, axis, filters)?.with_dtype(dtype))
}

fn slide(
    mut ty: Type,
    layout: Layout,
    window: &[Span],
    output: fn(&Span, Dim) -> Dim,
    guards: &mut Guards,
) -> Result<Type> {
    let axes = window.len();
    ensure!(axes > 0 && ty.rank() == axes + 2, "a window over {axes} axes does not suit {ty}");
    for (axis, span) in layout.spatial_axes(ty.rank()).zip(window) {
        for (name, value) in
            [("kernel size", span.size), ("stride", span.stride), ("dilation", span.dilation)]
        {
            ensure!(value > 0, "a {name} is 0, and must be at least 1");
        }
        let (input, extent) = (ty.shape[axis], span.extent());
        ty.shape[axis] = output(span, input);
        let fits = guards.at_most(1, ty.shape[axis]);
        ensure!(fits, "a window of {extent} leaves no output on axis {axis}, of size {input}");
    }
    Ok(ty)
}

fn gather(
    data: &Type,
    indices: &Type,
    axis: usize,
    batch: usize,
    guards: &mut Guards,
) -> Result<Type> {
    ensure!(indices.dtype == DType::I32, "indices must be i32, not {}", indices.dtype);
    ensure!(size(data, axis)? != 0 || indices.is_empty(), "cannot pick from the empty {data}");
    let fits = batch <= axis.min(indices.rank())
        && guards.same_shape(&data.shape[..batch], &indices.shape[..batch]);
    ensure!(fits, "{data} and the indices {indices} do not share {batch} leading axes");
    let shape = [&data.shape[..axis], &indices.shape[batch..], &data.shape[axis + 1..]];
    Ok(Type::new(data.dtype, shape.concat()))
}

fn concat(parts: &[&Type], axis: usize, guards: &mut Guards) -> Result<Type> {
    let first = with_size(parts[0], axis, Dim::ZERO)?;
    for part in parts {
        let fits = part.dtype == first.dtype
            && part.rank() == first.rank()
            && guards.same_shape(&with_size(part, axis, Dim::ZERO)?.shape, &first.shape);
        ensure!(fits, "{} and {part} differ in type, or in shape outside axis {axis}", parts[0]);
    }
    with_size(&first, axis, parts.iter().map(|part| part.shape[axis]).sum())
}

fn movement(op: &Nn, x: &Type, guards: &mut Guards) -> Result<Type> {
    let rank = x.rank();
    let shape: Vec<Dim> = match op {
        Nn::Reshape { shape } => {
            let (from, to) = (x.count(), shape.iter().copied().product::<Dim>());
            ensure!(
                guards.equal(from, to),
                "{x} has {from} elements, which do not fill the shape {}",
                Listed(shape)
            );
            shape.clone()
        }
        Nn::Transpose { perm } => {
            ensure!(is_permutation(perm, rank), "{perm:?} is no permutation of the axes of {x}");
            permuted(&x.shape, perm)
        }
        Nn::Slice { start, size, step } => {
            ensure!(
                [start.len(), size.len(), step.len()] == [rank; 3],
                "the slice does not have the rank of {x}"
            );
            for axis in (0..rank).filter(|&axis| size[axis] != 0) {
                let end = start[axis] + (size[axis] - 1) * step[axis] + 1;
                let inside = guards.at_most(0, start[axis]) && guards.at_most(end, x.shape[axis]);
                ensure!(
                    inside && step[axis] > 0,
                    "{}..{end} lies outside axis {axis} of {x}",
                    start[axis]
                );
            }
            size.clone()
        }
        Nn::Pad { pads, .. } => {
            ensure!(pads.len() == rank, "{} pairs of pads do not suit {x}", pads.len());
            ensure!(pads.iter().flatten().all(|&pad| guards.at_most(0, pad)), "a pad is negative");
            x.shape
                .iter()
                .zip(pads)
                .map(|(&size, &[before, after])| before + size + after)
                .collect()
        }
        Nn::Tile { multiples } => {
            ensure!(multiples.len() == rank, "the repeats {} do not suit {x}", Listed(multiples));
            x.shape.iter().zip(multiples).map(|(&size, &times)| size * times).collect()
        }
        &Nn::Reverse { axis } => size(x, axis).map(|_| x.shape.to_vec())?,
        _ => return Err(problem!(Invalid, "the operator cannot take one operand")),
    };
    ensure!(
        !shape.iter().any(|size| size.below(0)),
        "the shape {} has a negative size",
        Listed(&shape)
    );
    Ok(Type::new(x.dtype, shape))
}
