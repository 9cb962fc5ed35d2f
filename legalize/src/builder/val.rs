//! A handle to a value that is being built, and what can be known about it.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{
    Constant, DType, Dim, Node, Op, Origin, Result, Scalar, Shape, Type, Value,
};

use super::{Builder, Located};

/// Integer tensors up to this size can be read as sizes.
const MOST_DIMS: usize = 1 << 16;

/// A tensor in a [`Builder`]. Poison passes for an f32 scalar, and no method panics on it.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    pub builder: &'b Builder,
    pub(super) slot: Option<Located>,
}

impl<'b> Val<'b> {
    fn inspect<T>(self, look: impl FnOnce(&Node, &Type) -> T) -> Option<T> {
        let (Located { depth, value }, state) = (self.slot?, self.builder.state.borrow());
        let graph = &state.frames[depth].graph;
        Some(look(graph.producer(value), graph.ty(value)))
    }

    pub fn is_poison(self) -> bool {
        self.slot.is_none()
    }

    pub fn is_same(self, other: Val) -> bool {
        self.slot == other.slot
    }

    /// A key for tables of the values of one graph, without its regions.
    pub(crate) fn id(self) -> Option<Value> {
        self.slot.map(|slot| slot.value)
    }

    /// Whether this has the operator and the type of a node, in whatever graph.
    pub(crate) fn is_like(self, node: &Node) -> bool {
        self.inspect(|producer, _| producer.op == node.op && producer.results == node.results)
            == Some(true)
    }

    pub fn ty(self) -> Type {
        self.inspect(|_, ty| ty.clone()).unwrap_or_else(|| Type::new(DType::F32, []))
    }

    pub fn dtype(self) -> DType {
        self.inspect(|_, ty| ty.dtype).unwrap_or(DType::F32)
    }

    pub fn shape(self) -> Shape {
        self.inspect(|_, ty| Shape::from_slice(&ty.shape)).unwrap_or_default()
    }

    pub fn has_shape(self, shape: &[Dim]) -> bool {
        self.inspect(|_, ty| *ty.shape == *shape) == Some(true)
    }

    pub fn rank(self) -> usize {
        self.inspect(|_, ty| ty.rank()).unwrap_or(0)
    }

    /// The size of an axis, or one if there is no such axis.
    pub fn dim(self, axis: usize) -> Dim {
        self.inspect(|_, ty| ty.shape.get(axis).copied()).flatten().unwrap_or(Dim::ONE)
    }

    /// The size of an axis, for a formula that cannot do with a symbolic one.
    pub fn fixed_dim(self, axis: usize) -> Result<usize> {
        let size = self.dim(axis);
        size.size().ok_or_else(|| size.is_no_number())
    }

    /// The number of elements over some of the axes.
    pub fn count(self, axes: impl IntoIterator<Item = usize>) -> Dim {
        axes.into_iter().map(|axis| self.dim(axis)).product()
    }

    pub fn len(self) -> Dim {
        self.inspect(|_, ty| ty.count()).unwrap_or(Dim::ONE)
    }

    pub fn is_empty(self) -> bool {
        self.inspect(|_, ty| ty.is_empty()) == Some(true)
    }

    pub fn constant(self) -> Option<Constant> {
        self.inspect(|node, _| node.constant().cloned())?
    }

    /// The source node that this came from.
    pub fn origin(self) -> Origin {
        self.inspect(|node, _| node.origin.clone()).unwrap_or_default()
    }

    pub fn is_constant(self) -> bool {
        self.inspect(|node, _| matches!(node.op, Op::Const(_))) == Some(true)
    }

    /// The integers, the scale and the zero point, if this is a dequantized constant.
    pub fn dequantized_constant(self) -> Option<[Val<'b>; 3]> {
        let (_, operands) = self.produced_by(|op| *op == Nn::Map(Func::Dequantize))?;
        operands
            .iter()
            .all(|operand| operand.is_constant())
            .then(|| [0, 1, 2].map(|index| operands[index]))
    }

    /// Whether this is a constant, quantized or not. Moving its elements costs nothing at run time.
    pub fn is_weight(self) -> bool {
        self.is_constant() || self.dequantized_constant().is_some()
    }

    /// The value of every element, for a constant whose elements are all the same.
    pub fn uniform(self) -> Option<Scalar> {
        self.inspect(|node, _| node.constant()?.uniform())?
    }

    /// What a condition is, if that is known when compiling.
    pub fn truth(self) -> Option<bool> {
        self.uniform().map(|value| value.int() != 0)
    }

    /// Whether this is a constant whose every element passes the test.
    pub fn is_known(self, test: impl Fn(Scalar) -> bool) -> bool {
        self.constant().is_some_and(|constant| constant.all(test))
    }

    /// The elements of a small tensor of integers or bools, if they are known in terms of sizes.
    pub fn known_dims(self) -> Option<Vec<Dim>> {
        self.inspect(|node, ty| match &node.op {
            Op::Dims(dims) => Some(dims.clone()),
            Op::Const(constant) if !ty.dtype.is_float() && constant.len() <= MOST_DIMS => constant
                .tensor()
                .scalars()
                .map(|value| i64::try_from(value.int()).ok().map(Dim::from))
                .collect(),
            _ => None,
        })?
    }

    pub(super) fn is_symbolic(self) -> bool {
        self.inspect(|node, _| matches!(node.op, Op::Dims(_))) == Some(true)
    }

    /// The operator that computes this value and its operands, if the operator passes the test.
    pub fn produced_by(self, test: impl FnOnce(&Nn) -> bool) -> Option<(Nn, Vec<Val<'b>>)> {
        let depth = self.slot?.depth;
        let sibling = |value| Val { builder: self.builder, slot: Some(Located { depth, value }) };
        self.inspect(|node, _| match &node.op {
            Op::Nn(op) if test(op) => {
                Some((op.clone(), node.operands.iter().copied().map(sibling).collect()))
            }
            _ => None,
        })?
    }

    /// The result of a second node like the TOSA operator that gives this. Those never merge.
    pub(crate) fn computed_again(self) -> Val<'b> {
        let copy = self
            .slot
            .zip(self.inspect(|node, ty| (node.op.clone(), node.operands.clone(), ty.clone())));
        let Some((Located { depth, .. }, (op, operands, ty))) = copy else { return self };
        let sibling = |&value| Val { builder: self.builder, slot: Some(Located { depth, value }) };
        self.builder.push_single(op, &operands.iter().map(sibling).collect::<Vec<_>>(), ty)
    }

    /// Inserts an operator with this as its one operand.
    pub fn then(self, op: Nn) -> Val<'b> {
        self.builder.apply(op, &[self])
    }
}
