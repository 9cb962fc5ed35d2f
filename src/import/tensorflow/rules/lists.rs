//! Tensor lists. A list is a tensor with one more axis in front.

use tosalize_dialects::{DType, Dim, Result, Type, ensure};
use tosalize_legalize::Val;

use super::super::tensors;
use crate::import::node::{Item, Node};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, many, one};

pub const RULES: &[Rule] = &[
    many("TensorListConcat", |n| concatenated(n.ignore(&["element_shape"]), &[])),
    many("TensorListConcatV2", |n| concatenated(n, &n.dims(2)?)),
    one("TensorListFromTensor", |n| list(n, || element_type(n, 1))),
    one("TensorListGather", items_at),
    one("TensorListGetItem", items_at),
    one("TensorListLength", |n| {
        Ok(n.builder.dims(
            DType::I32,
            &[],
            &[if let Item::Blank(length) = n.item(0) { *length } else { n.x().dim(0) }],
        ))
    }),
    items("TensorListReserve", reserve),
    one("TensorListScatter", |n| scattered(n, Dim::from(-1))),
    one("TensorListScatterIntoExistingList", scatter_into)
        .note("Only indices that are known when compiling make the list longer."),
    one("TensorListScatterV2", |n| scattered(n, n.dim(3)?)),
    one("TensorListSetItem", set_item),
    one("TensorListStack", |n| list(n.ignore(&["num_elements"]), || element_type(n, 1))),
];

/// The shape of the elements may be partly unknown, so it is taken from the first that is set.
fn reserve<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["element_dtype"]).item(0);
    Ok(vec![Item::Blank(n.dim(1)?)])
}

fn element_type(n: &Node, shape: usize) -> Result<Type> {
    let shape = n.dims(shape)?;
    ensure!(
        !shape.iter().any(|size| size.below(0)),
        "it reads a list that has no elements yet, and no full shape for them"
    );
    Ok(Type::new(tensors::dtype(n.need("element_dtype")?)?, shape))
}

/// The list that is the first input. Elements that have not been set are zeros.
fn list<'b>(n: &Node<'_, 'b>, element: impl FnOnce() -> Result<Type>) -> Result<Val<'b>> {
    n.ignore(&["element_dtype"]).items_from(1);
    match n.item(0) {
        &Item::Blank(length) => {
            element().map(|ty| n.builder.full(ty.dtype, &[&[length], &ty.shape[..]].concat(), 0))
        }
        other => other.tensor(),
    }
}

/// The list that is the first input, which is about to get elements of this type.
fn list_of<'b>(n: &Node<'_, 'b>, element: Type) -> Result<Val<'b>> {
    let list = list(n, || Ok(element.clone()))?;
    ensure!(
        list.rank() > 0
            && n.builder.assuming(|guards| guards.same_shape(&list.shape()[1..], &element.shape)),
        "the elements of a list must have one shape"
    );
    Ok(list)
}

fn items_at<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(list(n, || element_type(n, 2))?.gather(0, n.input(1)))
}

fn set_item<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (index, item) = (n.input(1).reshape(&[Dim::ONE]), n.input(2));
    let list = list_of(n, item.ty())?;
    let length = match n.flag("resize_if_index_out_of_bounds", false) {
        true => list.dim(0).max(n.dim(1)? + 1),
        false => list.dim(0),
    };
    Ok(list.with_length(0, length).scatter_nd(index, item, None))
}

/// Elements that have not been set have the lengths in `leading`.
fn concatenated<'b>(n: &Node<'_, 'b>, leading: &[Dim]) -> Result<Vec<Val<'b>>> {
    let list = list(n, || element_type(n, 1))?;
    ensure!(list.rank() >= 2, "the elements of the list are scalars");
    ensure!(
        leading.iter().all(|&size| n.builder.assuming(|guards| guards.equal(size, list.dim(1)))),
        "the elements of a list must have one shape"
    );
    let length = n.builder.dims(DType::I64, &[], &[list.dim(1)]);
    Ok(vec![list.merge(0..2), length.broadcast_to(&[list.dim(0)])])
}

/// The length of a list that ends with the greatest of the indices in an input.
fn reach(n: &Node, indices: usize) -> Result<Dim> {
    Ok(n.dims(indices)?.into_iter().fold(Dim::ZERO, |length, index| length.max(index + 1)))
}

fn element_of(rows: Val) -> Type {
    Type::new(rows.dtype(), rows.shape().iter().skip(1).copied().collect::<Vec<_>>())
}

/// A new list. With a length of −1, it is as long as the indices need.
fn scattered<'b>(n: &Node<'_, 'b>, length: Dim) -> Result<Val<'b>> {
    let [rows, indices, _element_shape] = n.ignore(&["element_dtype"]).inputs();
    let length = if length == -1 { reach(n, 1)? } else { length };
    let zeros = n.builder.full(rows.dtype(), &[&[length], &element_of(rows).shape[..]].concat(), 0);
    Ok(zeros.scatter_nd(indices.flatten().unsqueeze(1), rows, None))
}

fn scatter_into<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (rows, indices) = (n.input(1), n.input(2));
    let list = list_of(n, element_of(rows))?;
    let length = match reach(n, 2) {
        Ok(reach) => list.dim(0).max(reach),
        // This list is meant to grow.
        Err(problem) if list.dim(0) == 0 => return Err(problem),
        Err(_) => list.dim(0),
    };
    Ok(list.with_length(0, length).scatter_nd(indices.flatten().unsqueeze(1), rows, None))
}
