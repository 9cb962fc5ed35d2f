//! Static lookup tables.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use super::super::tables;
use crate::import::node::{Item, Node};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, one};

pub const RULES: &[Rule] = &[
    items("HashTableV2", table).note("With integer keys, and its initializer in the graph."),
    one("LookupTableFindV2", look_up),
    one("LookupTableSizeV2", |n| Ok(n.builder.dims(DType::I64, &[], &[contents(n)?[0].len()]))),
];

/// A table is a list of its keys, in rising order, and their values.
fn table<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["container", "key_dtype", "shared_name", "use_node_name_sharing", "value_dtype"]);
    let values = n.optional(1).ok_or_else(tables::without_contents)?.flatten();
    ensure!(
        n.x().dtype().is_integer() && n.x().len() == values.len(),
        "it needs an integer key for each value"
    );
    let mut entries: Vec<_> = n.constant(0)?.tensor().ints().into_iter().zip(0..).collect();
    entries.sort_unstable();
    entries.dedup_by_key(|&mut (key, _)| key);
    let (keys, order): (Vec<i64>, Vec<i32>) = entries.into_iter().unzip();
    let values = values.take(0, n.builder.vector(DType::I32, order));
    Ok(vec![Item::List(vec![n.builder.vector(n.x().dtype(), keys), values].into())])
}

fn contents<'b>(n: &Node<'_, 'b>) -> Result<[Val<'b>; 2]> {
    match n.item(0) {
        Item::List(parts) if parts.len() == 2 => Ok([parts[0], parts[1]]),
        _ => bail!(Invalid, "its first input is not a table"),
    }
}

fn look_up<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([keys, values], wanted) = (contents(n)?, n.input(1));
    let default = n.input(2).reshape(&[]);
    if keys.is_empty() {
        return Ok(default.broadcast_to(&wanted.shape()));
    }
    let row = wanted.reshape(&[Dim::ONE, wanted.len()]);
    let places = keys.unsqueeze(0).partition_points(row.dim(1), |key| key.less(row));
    let places = places.min(places.like_dim(keys.len() - 1)).reshape(&wanted.shape());
    Ok(keys.take(0, places).equal(wanted).select(values.take(0, places), default))
}
