//! Gives symbols their values, which turns steps into kernels.

use tosalize_dialects::strided::View;
use tosalize_dialects::{Dim, DimForm, Guard, Node, Op, Result, Tensor, Type};
use tosalize_dialects::{bail, element_count, problem};

use super::layout::Layout;
use super::schedule::{Buffer, Call, Callee, Head, Loop, Schedule, Sweep, Work};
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

/// The value of each symbol.
#[derive(Clone, Default, PartialEq)]
pub struct Sizes(Vec<(&'static str, Dim)>);

impl Sizes {
    /// Takes the symbols from the inputs, and checks that those fit the plan.
    pub fn of(schedule: &Schedule, inputs: &[Tensor]) -> Result<Sizes> {
        let expected = schedule.inputs().count();
        if inputs.len() != expected {
            bail!(Argument, "the graph takes {expected} inputs, not {}", inputs.len());
        }
        let mut sizes = Sizes::default();
        for (ty, input) in schedule.inputs().zip(inputs) {
            for (dim, &size) in ty.shape.iter().zip(input.shape()) {
                if let (DimForm::Symbol(name), 1..) = (dim.form(), size) {
                    sizes.0.push((name, size.into()));
                }
            }
        }
        for (ty, input) in schedule.inputs().zip(inputs) {
            if sizes.ty(ty) != input.ty() {
                bail!(Argument, "an input is {}, and must be {}", input.ty(), sizes.ty(ty));
            }
        }
        Ok(sizes)
    }

    pub fn check(&self, guard: &Guard) -> Result<()> {
        let (left, right) = (self.int(guard.left)?, self.int(guard.right)?);
        match left == right || guard.or_less && left < right {
            true => Ok(()),
            false => Err(problem!(Argument, "the sizes must satisfy {guard}").at(&guard.origin)),
        }
    }

    fn dim(&self, dim: Dim) -> Dim {
        dim.substitute(&|name| self.0.iter().find(|known| known.0 == name).map(|known| known.1))
    }

    fn ty(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(|&dim| self.dim(dim)))
    }

    fn int(&self, dim: Dim) -> Result<isize> {
        let bound = self.dim(dim);
        bound.int().and_then(|int| int.try_into().ok()).ok_or_else(|| match bound.symbols()[..] {
            [] => problem!(Limit, "a size is too large"),
            _ => problem!(NotStatic, "the inputs do not determine the size {bound}"),
        })
    }

    fn size(&self, dim: Dim) -> Result<usize> {
        self.int(dim)?.try_into().map_err(|_| problem!(Argument, "the size {dim} is negative"))
    }

    pub fn shape(&self, dims: &[Dim]) -> Result<Vec<usize>> {
        let shape = dims.iter().map(|&dim| self.size(dim)).collect::<Result<Vec<_>>>()?;
        element_count(&shape).map(|_| shape)
    }

    pub fn bytes(&self, buffer: &Buffer) -> Result<usize> {
        Ok(element_count(&self.shape(&buffer.ty.shape)?)? * buffer.ty.dtype.size())
    }
}

/// A step whose sizes are numbers.
pub enum Action {
    Nothing,
    Kernel(Kernel),
    Call { callee: Callee, operands: Vec<Place>, results: Vec<Place> },
}

pub struct Binder<'a> {
    pub sizes: &'a Sizes,
    pub isa: Isa,
    /// The number that a buffer has in the memory on which the action will run.
    pub renumber: &'a dyn Fn(usize) -> usize,
}

impl Binder<'_> {
    pub fn action(&self, work: &Work) -> Result<Action> {
        let is_empty = |layout: &Layout| layout.shape.iter().any(|&dim| self.sizes.dim(dim) == 0);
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

    fn place(&self, layout: &Layout) -> Result<Place> {
        let strides = layout.strides.iter().map(|&stride| self.sizes.int(stride));
        let view = View {
            offset: self.sizes.size(layout.offset)?,
            shape: self.sizes.shape(&layout.shape)?,
            strides: strides.collect::<Result<_>>()?,
        };
        Ok(Place { buffer: (self.renumber)(layout.buffer), dtype: layout.dtype, view })
    }

    fn places(&self, layouts: &[Layout]) -> Result<Vec<Place>> {
        layouts.iter().map(|layout| self.place(layout)).collect()
    }

    fn call(&self, call: &Call) -> Result<Action> {
        let callee = match &call.callee {
            Callee::Conditional(_) | Callee::Loop(..) => call.callee.clone(),
            Callee::Reference(node) => {
                let op = match &node.op {
                    Op::Dims(dims) => {
                        Op::Dims(dims.iter().map(|&dim| self.sizes.dim(dim)).collect())
                    }
                    op => op.clone(),
                };
                let results = node.results.iter().map(|ty| self.sizes.ty(ty)).collect();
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

    fn slides<const N: usize>(&self, window: &[Sweep; N], input: &Place) -> Result<[Slide; N]> {
        let mut slides = [Slide::default(); N];
        for ((slide, sweep), &inputs) in slides.iter_mut().zip(window).zip(&input.shape()[1..]) {
            let (taps, outputs) = (self.sizes.size(sweep.taps)?, self.sizes.size(sweep.outputs)?);
            let (before, Sweep { stride, dilation, .. }) = (self.sizes.int(sweep.before)?, *sweep);
            *slide = Slide { taps, stride, dilation, before, inputs, outputs };
        }
        Ok(slides)
    }
}
