//! Tuned kernels, written once over [`simd::Vector`] and chosen for the processor at run time.
//!
//! Kernels work on raw addresses, since threads write interleaved parts of one buffer. They are
//! sound because of these things:
//!
//! - A kernel touches only elements of the [`Place`]s that it lists, and [`Kernel::run`] checks that
//!   each place lies inside its buffer.
//! - What a kernel writes overlaps nothing that it reads, and each element belongs to one task.
//! - The one exception is a band of attention scores, which is a thread's own memory.
//! - All memory is initialized, and every bit pattern is a valid element.
//!
//! The order in which an element's terms are summed depends on the sizes and the instruction set
//! alone, so results do not change with the number of threads.
#![allow(unsafe_code)]

pub mod attention;
pub mod copy;
pub mod epilogue;
pub mod gather;
mod machine;
mod math;
pub mod memory;
mod microkernel;
pub mod nest;
pub mod operation;
pub mod pack;
pub mod product;
pub mod program;
pub mod reduce;
pub mod simd;
pub mod slide;
mod stages;
pub mod team;
pub mod window;
mod winograd;

use tosalize_dialects::{Result, bail};

use memory::{Memory, Place};
use simd::{Isa, Vector, Vectorized};
use team::Team;

pub enum Kernel {
    Attention(Box<attention::Attention>),
    Copy(copy::Transfer),
    Gather(gather::Gather),
    Loop(nest::Nest),
    Pack(pack::Pack),
    Product(Box<product::Product>),
    Window(Box<window::Window>),
}

impl Kernel {
    fn reads(&self) -> Vec<&Place> {
        match self {
            Kernel::Attention(attention) => attention.reads().collect(),
            Kernel::Copy(copy) => vec![&copy.from],
            Kernel::Gather(gather) => vec![&gather.values, &gather.indices],
            Kernel::Loop(nest) => nest.inputs.iter().collect(),
            Kernel::Pack(pack) => vec![&pack.from],
            Kernel::Product(product) => product.reads().collect(),
            Kernel::Window(window) => {
                window.epilogue.reads().chain([&window.input]).chain(window.weights()).collect()
            }
        }
    }

    fn output(&self) -> &Place {
        match self {
            Kernel::Attention(attention) => &attention.mix.epilogue.nest.output,
            Kernel::Copy(copy) => &copy.to,
            Kernel::Gather(gather) => &gather.output,
            Kernel::Loop(nest) => &nest.output,
            Kernel::Pack(pack) => &pack.to,
            Kernel::Product(product) => &product.epilogue.nest.output,
            Kernel::Window(window) => &window.epilogue.nest.output,
        }
    }

    /// Symbolic sizes can disagree if nothing has checked the operators' rules for their values.
    fn is_consistent(&self) -> bool {
        match self {
            Kernel::Attention(attention) => {
                attention.scores.is_consistent() && attention.mix.is_consistent()
            }
            Kernel::Gather(gather) => gather.is_consistent(),
            Kernel::Product(product) => product.is_consistent(),
            Kernel::Window(window) => window.is_consistent(),
            Kernel::Copy(_) | Kernel::Loop(_) | Kernel::Pack(_) => true,
        }
    }

    /// Fails if a place reaches outside its buffer, or the output's buffer is read-only.
    pub fn run(&self, isa: Isa, memory: &Memory, team: &Team) -> Result<()> {
        struct Call<'a>(&'a Kernel, &'a Memory<'a>, &'a Team<'a>);
        impl Vectorized for Call<'_> {
            type Output = Result<()>;
            fn run<V: Vector>(self) -> Result<()> {
                let Call(kernel, memory, team) = self;
                // SAFETY: see the module's description.
                unsafe {
                    match kernel {
                        Kernel::Attention(attention) => attention.run::<V>(memory, team),
                        Kernel::Copy(copy) => copy.run::<V>(memory, team),
                        Kernel::Gather(gather) => gather.run::<V>(memory, team)?,
                        Kernel::Loop(nest) => nest.run::<V>(memory, team),
                        Kernel::Pack(pack) => pack.run::<V>(memory, team),
                        Kernel::Product(product) => product.run::<V>(memory, team),
                        Kernel::Window(window) => window.run::<V>(memory, team),
                    }
                }
                Ok(())
            }
        }
        if !self.is_consistent()
            || !self.reads().into_iter().all(|place| memory.can_read(place))
            || !memory.can_write(self.output())
        {
            bail!(Invalid, "the sizes of the operands do not fit one another");
        }
        isa.dispatch(Call(self, memory, team))
    }
}
