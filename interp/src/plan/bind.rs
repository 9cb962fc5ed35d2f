//! Gives symbols their values, which turns steps into kernels.

use tosalize_dialects::strided::View;
use tosalize_dialects::{Node, Op, Result, bail};

use super::schedule::{Call, Callee, Head, Loop, SymbolicSlide, Work};
use super::symbolic_place::SymbolicPlace;
use super::symbols::SymbolValues;
use crate::kernels::fused::{Epilogue, Nest};
use crate::kernels::memory::Place;
use crate::kernels::movement::{Gather, StridedCopy};
use crate::kernels::product::{
    Attention, BlockProduct, ByteTerms, Expansion, InPlaceProduct, Levels, Pack, PackedMatrices,
    Product, Winograd,
};
use crate::kernels::simd::Isa;
use crate::kernels::slide::Slide;
use crate::kernels::window::{Combine, Window};
use crate::kernels::{Kernel, KernelKind};

/// A step whose sizes are numbers.
pub enum Action {
    Nothing,
    Kernel(Kernel),
    Call { callee: Callee, operands: Vec<Place>, results: Vec<Place> },
}

pub struct Binder<'a> {
    pub symbols: &'a SymbolValues,
    pub isa: Isa,
    /// The number that a buffer has in the memory on which the action will run.
    pub renumber: &'a dyn Fn(usize) -> usize,
}

impl Binder<'_> {
    pub fn action(&self, work: &Work) -> Result<Action> {
        let is_empty =
            |each: &SymbolicPlace| each.shape.iter().any(|&dim| self.symbols.dim(dim) == 0);
        let kind = match work {
            Work::Call(call) => return self.call(call),
            _ if work.writes().iter().any(is_empty) => return Ok(Action::Nothing),
            _ if work.reads().into_iter().any(is_empty) => {
                bail!(Argument, "these sizes leave a tensor empty, which TOSA does not allow")
            }
            Work::Copy { from, to } => match (self.place(from)?, self.place(to)?) {
                (from, to) if from.coincides(&to) => return Ok(Action::Nothing),
                (from, to) => KernelKind::Copy(StridedCopy::new(&from, &to)?),
            },
            Work::Gather { values, indices, output } => {
                let (values, indices) = (self.place(values)?, self.place(indices)?);
                KernelKind::Gather(Gather::new(values, indices, self.place(output)?)?.into())
            }
            Work::Pack { from, to } => {
                let from = self.place(from)?;
                let [_, _, columns] = from.sizes()?;
                KernelKind::Pack(Pack::new(from, self.packed(to, columns)?)?)
            }
            Work::Loop(fused) => self.fused(fused)?,
            Work::Expansion(loops) => match [self.fused(&loops[0])?, self.fused(&loops[1])?] {
                [KernelKind::Product(product), KernelKind::Window(window)] => {
                    KernelKind::Expansion(Expansion::new(*product, *window)?.into())
                }
                _ => unreachable!("an expansion is a product and a window"),
            },
            Work::Attention(loops) => {
                match [self.fused(&loops[0])?, self.fused(&loops[1])?, self.fused(&loops[2])?] {
                    [
                        KernelKind::Product(scores),
                        KernelKind::Loop(softmax),
                        KernelKind::Product(mix),
                    ] => KernelKind::Attention(Attention::new(*scores, softmax, *mix)?.into()),
                    _ => unreachable!("attention is a loop between two products"),
                }
            }
        };
        Kernel::new(self.isa, kind).map(Action::Kernel)
    }

    fn packed(&self, symbolic: &SymbolicPlace, columns: usize) -> Result<PackedMatrices> {
        PackedMatrices::new(self.isa, self.place(symbolic)?, columns)
    }

    pub fn place(&self, symbolic: &SymbolicPlace) -> Result<Place> {
        let strides = symbolic.strides.iter().map(|&stride| self.symbols.int(stride));
        let view = View {
            offset: self.symbols.size(symbolic.offset)?,
            shape: self.symbols.shape(&symbolic.shape)?,
            strides: strides.collect::<Result<_>>()?,
        };
        Place::new((self.renumber)(symbolic.buffer), symbolic.dtype, view)
    }

    fn places(&self, symbolic: &[SymbolicPlace]) -> Result<Vec<Place>> {
        symbolic.iter().map(|each| self.place(each)).collect()
    }

    fn call(&self, call: &Call) -> Result<Action> {
        let callee = match &call.callee {
            Callee::Reference(node) => {
                let op = match &node.op {
                    Op::Dims(dims) => {
                        Op::Dims(dims.iter().map(|&dim| self.symbols.dim(dim)).collect())
                    }
                    op => op.clone(),
                };
                let results = node.results.iter().map(|ty| self.symbols.ty(ty)).collect();
                Callee::Reference(Box::new(Node { op, results, ..Node::clone(node) }))
            }
            without_sizes => without_sizes.clone(),
        };
        let (operands, results) = (self.places(&call.operands)?, self.places(&call.results)?);
        Ok(Action::Call { callee, operands, results })
    }

    fn fused(&self, fused: &Loop) -> Result<KernelKind> {
        let program = fused.program.with_inputs(self.places(&fused.program.inputs)?);
        let output = self.place(&fused.output)?;
        Ok(match &fused.head {
            None => KernelKind::Loop(Nest::new(program, output, fused.by_rows)?),
            Some(Head::Product { input, window, weights, winograd, bytes }) => {
                let input = self.place(input)?;
                let epilogue = Epilogue::new(program, output, input.dtype().is_float())?;
                let (slides, [_, columns]) =
                    (self.slides(window, &input)?, epilogue.matrix_shape());
                let weights = self.packed(weights, columns)?;
                let product = match bytes {
                    None => Product::new(input, slides, weights, epilogue)?,
                    &Some(ByteTerms { zero_points, ref column_terms, joins_taps }) => {
                        let terms = ByteTerms {
                            zero_points,
                            column_terms: self.place(column_terms)?,
                            joins_taps,
                        };
                        Product::of_bytes(input, slides, weights, terms, epilogue)?
                    }
                };
                match winograd {
                    None => KernelKind::Product(product.into()),
                    Some(weights) => {
                        let weights = self.packed(weights, columns)?;
                        KernelKind::Winograd(Winograd::new(product, weights)?.into())
                    }
                }
            }
            Some(Head::BlockProduct { input, bits, codes, scales, levels }) => {
                let epilogue = Epilogue::new(program, output, true)?;
                let [_, columns] = epilogue.matrix_shape();
                let weights = [self.packed(codes, columns)?, self.packed(scales, columns)?];
                let levels = match levels {
                    &Levels::Shifted(zero_point) => Levels::Shifted(zero_point),
                    Levels::ShiftedByBlock(all) => {
                        Levels::ShiftedByBlock(self.packed(all, columns)?)
                    }
                    &Levels::Table(table) => Levels::Table(table),
                };
                let product =
                    BlockProduct::new(self.place(input)?, *bits, weights, levels, epilogue)?;
                KernelKind::BlockProduct(product.into())
            }
            Some(Head::InPlaceProduct { left, right }) => {
                let epilogue = Epilogue::new(program, output, true)?;
                let product = InPlaceProduct::new(self.place(left)?, self.place(right)?, epilogue)?;
                KernelKind::InPlaceProduct(product.into())
            }
            Some(Head::Window { input, window, zero_point, combine }) => {
                let input = self.place(input)?;
                let combine = match combine {
                    Combine::Weighted(weights) => Combine::Weighted(self.place(weights)?),
                    Combine::WeightedQuads(weights) => Combine::WeightedQuads(self.place(weights)?),
                    &Combine::Reduce(reducer) => Combine::Reduce(reducer),
                    Combine::Average => Combine::Average,
                };
                let epilogue = Epilogue::new(program, output, input.dtype().is_float())?;
                let slides = self.slides(window, &input)?;
                KernelKind::Window(
                    Window::new(input, *zero_point, slides, combine, epilogue)?.into(),
                )
            }
        })
    }

    fn slides<const N: usize>(
        &self,
        window: &[SymbolicSlide; N],
        input: &Place,
    ) -> Result<[Slide; N]> {
        let mut slides = [Slide::default(); N];
        for ((slide, symbolic), &inputs) in slides.iter_mut().zip(window).zip(&input.shape()[1..]) {
            let (taps, outputs) =
                (self.symbols.size(symbolic.taps)?, self.symbols.size(symbolic.outputs)?);
            let (before, SymbolicSlide { stride, dilation, .. }) =
                (self.symbols.int(symbolic.before)?, *symbolic);
            *slide = Slide { taps, stride, dilation, before, inputs, outputs };
        }
        Ok(slides)
    }
}
