//! Variables, and the tensors that recurrent layers change in place.
//!
//! Records have no side effects, so each value that a variable takes is a tensor of its own. A
//! subgraph takes the variables that it touches as more inputs, and gives them as more outputs.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::names::Names;

pub type VariableId = usize;

/// What tells one variable from another.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    /// The container and the name that a handle has.
    Resource(String, String),
    /// The subgraph and the position of a tensor that is marked as a variable.
    Tensor(usize, usize),
}

pub struct Variable {
    /// Also that of its value where a subgraph starts.
    pub name: String,
    /// The subgraph and the position of a tensor that has its type, once one is known.
    pub example: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct Variables {
    pub all: Vec<Variable>,
    ids: FxHashMap<Key, VariableId>,
}

impl Variables {
    pub fn find(&self, key: &Key) -> Option<VariableId> {
        self.ids.get(key).copied()
    }

    pub fn id(&mut self, key: Key, name: impl FnOnce() -> String) -> VariableId {
        *self.ids.entry(key).or_insert_with(|| {
            self.all.push(Variable { name: name(), example: None });
            self.all.len() - 1
        })
    }
}

/// What a subgraph has done to the variables so far.
#[derive(Default)]
pub struct Accesses {
    pub touched: BTreeSet<VariableId>,
    /// The tensor that was assigned last.
    pub assigned: BTreeMap<VariableId, String>,
}

impl Accesses {
    /// The tensor that holds the variable's value now.
    pub fn read(&mut self, variables: &Variables, id: VariableId) -> String {
        self.touched.insert(id);
        self.assigned.get(&id).unwrap_or(&variables.all[id].name).clone()
    }

    /// The name of a new tensor, which holds the variable's value from now on.
    pub fn assign(&mut self, variables: &Variables, id: VariableId, names: &mut Names) -> String {
        let name = names.fresh(&format!("{}/assigned", variables.all[id].name));
        self.touched.insert(id);
        self.assigned.insert(id, name.clone());
        name
    }
}
