//! The one safe way to run a kernel.

use tosalize_dialects::Result;

use super::check::{require, require_sizes};
use super::fused::Nest;
use super::memory::{ISOLATES_BUFFERS, Memory, Place};
use super::movement::{Gather, StridedCopy};
use super::product::{Attention, BlockProduct, Expansion, InPlaceProduct, Pack, Product, Winograd};
use super::simd::{Isa, Vector, Vectorized};
use super::team::Team;
use super::window::{Share, Window};

/// A kernel that writes nothing that it reads, with the instruction set that it runs on.
pub struct Kernel {
    isa: Isa,
    kind: KernelKind,
    reads: Vec<Place>,
}

pub enum KernelKind {
    Attention(Box<Attention>),
    BlockProduct(Box<BlockProduct>),
    Copy(StridedCopy),
    Expansion(Box<Expansion>),
    Gather(Box<Gather>),
    InPlaceProduct(Box<InPlaceProduct>),
    Loop(Nest),
    Pack(Pack),
    Product(Box<Product>),
    Window(Box<Window>),
    Winograd(Box<Winograd>),
}

impl Kernel {
    pub fn new(isa: Isa, kind: KernelKind) -> Result<Kernel> {
        let has_right_panels = kind.isa_of_panels().is_none_or(|other| other == isa);
        require(has_right_panels, "panels that were made for its instruction set")?;
        let overlaps = kind.reads().iter().any(|read| read.overlaps(kind.output()));
        require(!overlaps, "an output that shares no element with an input")?;
        Ok(Kernel { isa, reads: kind.reads().into_iter().cloned().collect(), kind })
    }

    pub fn run(&self, memory: &mut Memory, team: &Team) -> Result<()> {
        let (reads, output) = (&self.reads, self.kind.output());
        require_sizes(reads.iter().chain([output]).all(|place| memory.contains(place)))?;
        require(memory.is_writable(output), "an output that may be written")?;
        let overlaps = reads.iter().any(|read| memory.shares_bytes(read.buffer(), output.buffer()));
        require(!overlaps, "an output whose buffer lies apart from those of the inputs")?;
        let run = |memory: &Memory| self.isa.dispatch(Admitted { kernel: self, memory, team });
        if ISOLATES_BUFFERS {
            memory.isolated(&self.kind.reads(), output, run)
        } else {
            run(memory)
        }
    }
}

impl KernelKind {
    fn reads(&self) -> Vec<&Place> {
        match self {
            KernelKind::Attention(attention) => attention.reads().collect(),
            KernelKind::Expansion(both) => both.reads().collect(),
            KernelKind::BlockProduct(product) => product.reads().collect(),
            KernelKind::Copy(copy) => vec![copy.input()],
            KernelKind::InPlaceProduct(product) => product.reads().collect(),
            KernelKind::Gather(gather) => gather.reads().into(),
            KernelKind::Loop(nest) => nest.inputs().iter().collect(),
            KernelKind::Pack(pack) => vec![pack.input()],
            KernelKind::Product(product) => product.reads().collect(),
            KernelKind::Window(window) => window.reads().collect(),
            KernelKind::Winograd(winograd) => winograd.reads().collect(),
        }
    }

    fn output(&self) -> &Place {
        match self {
            KernelKind::Attention(attention) => attention.output(),
            KernelKind::Expansion(both) => both.output(),
            KernelKind::BlockProduct(product) => product.output(),
            KernelKind::Copy(copy) => copy.output(),
            KernelKind::InPlaceProduct(product) => product.output(),
            KernelKind::Gather(gather) => gather.output(),
            KernelKind::Loop(nest) => nest.output(),
            KernelKind::Pack(pack) => pack.output(),
            KernelKind::Product(product) => product.output(),
            KernelKind::Window(window) => window.output(),
            KernelKind::Winograd(winograd) => winograd.output(),
        }
    }

    fn isa_of_panels(&self) -> Option<Isa> {
        match self {
            KernelKind::Attention(attention) => Some(attention.isa()),
            KernelKind::Expansion(both) => Some(both.isa()),
            KernelKind::BlockProduct(product) => Some(product.isa()),
            KernelKind::Pack(pack) => Some(pack.isa()),
            KernelKind::Product(product) => Some(product.isa()),
            KernelKind::Winograd(winograd) => Some(winograd.isa()),
            KernelKind::Copy(_)
            | KernelKind::Gather(_)
            | KernelKind::InPlaceProduct(_)
            | KernelKind::Loop(_)
            | KernelKind::Window(_) => None,
        }
    }
}

/// A kernel with memory that admits it. Only [`Kernel::run`] makes one.
struct Admitted<'a> {
    kernel: &'a Kernel,
    memory: &'a Memory<'a>,
    team: &'a Team<'a>,
}

impl Vectorized for Admitted<'_> {
    type Output = Result<()>;

    fn run<V: Vector>(self) -> Result<()> {
        let Admitted { kernel: Kernel { kind, isa, .. }, memory, team } = self;
        // SAFETY: `Kernel::new` has checked that reads and writes within one buffer are apart, and
        // that `V` is the vector of the panels. `Kernel::run` has checked the places against the
        // memory, and holds it exclusively until this returns.
        unsafe {
            match kind {
                KernelKind::Attention(attention) => attention.run::<V>(memory, team),
                KernelKind::Expansion(both) => both.run::<V>(memory, team),
                KernelKind::BlockProduct(product) => product.run::<V>(memory, team),
                KernelKind::Copy(copy) => copy.run::<V>(memory, team),
                KernelKind::InPlaceProduct(product) => product.run::<V>(memory, team),
                KernelKind::Gather(gather) => gather.run::<V>(memory, team)?,
                KernelKind::Loop(nest) => nest.run::<V>(memory, team),
                KernelKind::Pack(pack) => pack.run::<V>(memory, team),
                KernelKind::Product(product) => product.run::<V>(memory, team),
                KernelKind::Window(window) => window.run::<V>(memory, *isa, Share::All(team)),
                KernelKind::Winograd(winograd) => winograd.run::<V>(memory, team),
            }
        }
        Ok(())
    }
}
