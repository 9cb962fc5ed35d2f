//! Gives symbols their values, which turns steps into kernels.

use tosalize_dialects::strided::View;
use tosalize_dialects::{Node, Op, Result, bail};

use super::schedule::{Call, Callee, Head, Loop, SymbolicSlide, Work};
use super::symbolic_place::SymbolicPlace;
use super::symbols::SymbolValues;
use crate::kernels::Kernel;
use crate::kernels::attention::Attention;
use crate::kernels::copy::Transfer;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gather::Gather;
use crate::kernels::memory::Place;
use crate::kernels::nest::Nest;
use crate::kernels::pack::{Pack, Panels};
use crate::kernels::product::Product;
use crate::kernels::simd::Isa;
use crate::kernels::slide::Slide;
use crate::kernels::window::{Combine, Window};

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
        Ok(Action::Kernel(match work {
            Work::Call(call) => return self.call(call),
            _ if work.writes().iter().any(is_empty) => return Ok(Action::Nothing),
            _ if work.reads().into_iter().any(is_empty) => {
                bail!(Argument, "these sizes leave a tensor empty, which TOSA does not allow")
            }
            Work::Copy { from, to } => match (self.place(from)?, self.place(to)?) {
                (from, to) if from.coincides(&to) => return Ok(Action::Nothing),
                (from, to) => Kernel::Copy(Transfer::new(&from, &to)),
            },
            Work::Gather { values, indices, output } => {
                let (values, indices) = (self.place(values)?, self.place(indices)?);
                Kernel::Gather(Gather { values, indices, output: self.place(output)? })
            }
            Work::Pack { from, to } => {
                let from = self.place(from)?;
                let panels = Panels::new(self.isa, from.shape()[1], from.shape()[2]);
                Kernel::Pack(Pack { from, to: self.place(to)?, panels })
            }
            Work::Loop(fused) => self.fused(fused)?,
            Work::Attention(loops) => {
                match [self.fused(&loops[0])?, self.fused(&loops[1])?, self.fused(&loops[2])?] {
                    [Kernel::Product(scores), Kernel::Loop(softmax), Kernel::Product(mix)] => {
                        Kernel::Attention(Box::new(Attention {
                            scores: *scores,
                            softmax,
                            mix: *mix,
                        }))
                    }
                    _ => unreachable!("attention is a loop between two products"),
                }
            }
        }))
    }

    fn place(&self, symbolic: &SymbolicPlace) -> Result<Place> {
        let strides = symbolic.strides.iter().map(|&stride| self.symbols.int(stride));
        let view = View {
            offset: self.symbols.size(symbolic.offset)?,
            shape: self.symbols.shape(&symbolic.shape)?,
            strides: strides.collect::<Result<_>>()?,
        };
        Ok(Place { buffer: (self.renumber)(symbolic.buffer), dtype: symbolic.dtype, view })
    }

    fn places(&self, symbolic: &[SymbolicPlace]) -> Result<Vec<Place>> {
        symbolic.iter().map(|each| self.place(each)).collect()
    }

    fn call(&self, call: &Call) -> Result<Action> {
        let callee = match &call.callee {
            Callee::Conditional(_) | Callee::Loop(..) => call.callee.clone(),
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
        };
        let (operands, results) = (self.places(&call.operands)?, self.places(&call.results)?);
        Ok(Action::Call { callee, operands, results })
    }

    fn fused(&self, fused: &Loop) -> Result<Kernel> {
        let program = fused.program.with_inputs(self.places(&fused.program.inputs)?);
        let output = self.place(&fused.output)?;
        Ok(match &fused.head {
            None => Kernel::Loop(Nest::new(program.combined(), output, fused.by_rows)),
            Some(Head::Product { input, window, weights, winograd }) => {
                let winograd = winograd.as_ref().map(|weights| self.place(weights)).transpose()?;
                let (input, weights) = (self.place(input)?, self.place(weights)?);
                let epilogue = Epilogue::new(program, output, input.dtype.is_float());
                let panels = Panels::new(self.isa, weights.shape()[1], epilogue.nest.columns());
                let slides = self.slides(window, &input)?;
                Kernel::Product(Box::new(Product {
                    input,
                    slides,
                    weights,
                    winograd,
                    panels,
                    epilogue,
                }))
            }
            Some(Head::Window { input, window, zero_point, combine }) => {
                let input = self.place(input)?;
                let combine = match combine {
                    Combine::Weighted(weights) => Combine::Weighted(self.place(weights)?),
                    &Combine::Reduce(reducer) => Combine::Reduce(reducer),
                    Combine::Average => Combine::Average,
                };
                let epilogue = Epilogue::new(program, output, input.dtype.is_float());
                let (slides, zero_point) = (self.slides(window, &input)?, *zero_point);
                Kernel::Window(Box::new(Window { input, zero_point, slides, combine, epilogue }))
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
