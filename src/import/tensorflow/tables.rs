//! A static lookup table gets its contents from a node that no output depends on.

use std::collections::{HashMap, HashSet};

use tosalize_dialects::{Diagnostic, Setting, problem, remedy};

use super::{producer, proto};

/// Each takes the table, its keys and its values.
pub const INITIALIZERS: &[&str] = &["InitializeTableV2", "LookupTableImportV2"];

/// Makes the keys and the values the inputs of their table, if it has just one initializer.
pub fn attach_contents(nodes: &mut [proto::Node]) {
    let mut contents = HashMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| INITIALIZERS.contains(&node.op.as_str())) {
        if let [table, keys, values, ..] = &node.input[..] {
            let of_table = contents.entry(producer(table).to_owned()).or_default();
            of_table.push([keys.clone(), values.clone()]);
        }
    }
    for node in nodes.iter_mut().filter(|node| node.op == "HashTableV2") {
        if let Some([only]) = contents.get(&node.name).map(Vec::as_slice) {
            node.input = only.to_vec();
        }
    }
}

/// The nodes that are read as tables.
pub fn handles(nodes: &[proto::Node]) -> HashSet<String> {
    let readers = nodes.iter().filter(|node| node.op.starts_with("LookupTable"));
    readers.filter_map(|node| Some(producer(node.input.first()?).to_owned())).collect()
}

pub fn without_contents() -> Diagnostic {
    problem!(Unsupported, "it is a lookup table whose keys and values are not in the graph").remedy(
        remedy![
            "freezing leaves them out, so write the lookup with tf.searchsorted and tf.gather on constants, or do it outside TOSA and make its result an input with ",
            Setting::InputNodes
        ],
    )
}
