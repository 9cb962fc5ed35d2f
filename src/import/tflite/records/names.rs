//! Gives each tensor a name that no other has. A file may leave names out, or repeat them.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::Result;

use super::super::file::{File, SignatureDef};

/// A port's name, and the position of its tensor.
pub type Port = (String, usize);

#[derive(Default)]
pub struct Names {
    /// Each name that is in use, with the last number that was put after it.
    taken: FxHashMap<String, usize>,
    /// By subgraph and position.
    tensors: FxHashMap<(usize, usize), String>,
}

impl Names {
    /// The name itself if it is free, and else with a number after it.
    pub fn fresh(&mut self, name: &str) -> String {
        let mut candidate = name.to_owned();
        while self.taken.contains_key(&candidate) {
            let number = self.taken.entry(name.into()).or_default();
            *number += 1;
            candidate = format!("{name}_{number}");
        }
        self.taken.insert(candidate.clone(), 0);
        candidate
    }

    pub fn of_tensor(&mut self, file: &File, subgraph: usize, tensor: usize) -> String {
        if let Some(name) = self.tensors.get(&(subgraph, tensor)) {
            return name.clone();
        }
        let name = match file.subgraphs[subgraph].tensors[tensor].name.as_str() {
            "" => self.fresh(&format!("tensor{tensor}")),
            own => self.fresh(own),
        };
        self.tensors.insert((subgraph, tensor), name.clone());
        name
    }

    /// The inputs and the outputs of the main subgraph, which get the first choice of names. A
    /// tensor that is at several ports has the name of the first.
    pub fn of_ports(
        &mut self,
        file: &File,
        subgraph: usize,
        signature: Option<&SignatureDef>,
    ) -> Result<[Vec<Port>; 2]> {
        let main = file.subgraph(subgraph)?;
        let mut side = |tensors: &[i32], given: Option<&Vec<(String, i32)>>| {
            let mut names: FxHashMap<i32, Vec<&str>> = FxHashMap::default();
            for (name, tensor) in given.into_iter().flatten().rev().filter(|x| !x.0.is_empty()) {
                names.entry(*tensor).or_default().push(name);
            }
            let (mut ports, mut seen) = (vec![], FxHashSet::default());
            for tensor in tensors.iter().filter(|&tensor| seen.insert(tensor)) {
                let position = main.checked(*tensor)?;
                let mut wanted = names.remove(tensor).unwrap_or_default();
                if wanted.is_empty() {
                    ports.push((self.of_tensor(file, subgraph, position), position));
                }
                while let Some(name) = wanted.pop() {
                    let name = self.fresh(name);
                    self.tensors.entry((subgraph, position)).or_insert_with(|| name.clone());
                    ports.push((name, position));
                }
            }
            Ok(ports)
        };
        let inputs: Result<_> = side(&main.inputs, signature.map(|each| &each.inputs));
        Ok([inputs?, side(&main.outputs, signature.map(|each| &each.outputs))?])
    }
}
