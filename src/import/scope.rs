//! The walk over a body: finds each node's rule or function, and keeps what the names stand for.

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::{Origin, Result, Type, bail, problem};
use tosalize_legalize::Builder;

use super::model::{Attribute, Body, Function, MOST_DEPTH, MOST_NODES, Record, SourceModel};
use super::node::{Item, Node};
use super::order::{self, Order};
use super::rule::{CustomRules, Meaning, Rule, cannot, many};

/// What all the scopes of one import share.
pub struct Importer<'m, 'b> {
    pub builder: &'b Builder,
    pub model: &'m SourceModel,
    custom: &'m CustomRules,
    rules: FxHashMap<&'static str, Vec<&'static Rule>>,
    nodes_seen: Cell<usize>,
}

#[derive(Clone)]
pub struct Scope<'s, 'b> {
    pub importer: &'s Importer<'s, 'b>,
    values: FxHashMap<&'s str, Item<'b>>,
    /// A subgraph sees the tensors of the graph around it. A function does not.
    parent: Option<&'s Scope<'s, 'b>>,
    call: Option<&'s Call<'s>>,
    depth: usize,
}

/// The call of the function that a scope is in.
struct Call<'s> {
    name: &'s str,
    /// Given ones come before defaults.
    attributes: Vec<(&'s str, &'s Attribute)>,
}

impl<'m, 'b> Importer<'m, 'b> {
    pub fn new(
        builder: &'b Builder,
        model: &'m SourceModel,
        tables: &[&'static [Rule]],
        custom: &'m CustomRules,
    ) -> Importer<'m, 'b> {
        let mut rules: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for rule in tables.iter().copied().flatten() {
            rules.entry(rule.operator).or_default().push(rule);
        }
        Importer { builder, model, custom, rules, nodes_seen: Cell::new(0) }
    }

    fn rule(&self, record: &Record) -> Result<&'static Rule> {
        const CUSTOM: Rule = many("", 0, |n| n.scope.importer.custom.apply(n));
        let Record { operator, version, .. } = record;
        if self.custom.has(operator) {
            return Ok(&CUSTOM);
        }
        if let Some(problem) = &record.problem {
            return Err((**problem).clone());
        }
        let rules = self
            .rules
            .get(operator.as_str())
            .ok_or_else(|| cannot(format!("the operator {operator:?} is not supported")))?;
        match rules.iter().filter(|rule| rule.since <= *version).max_by_key(|rule| rule.since) {
            Some(rule) if matches!(rule.meaning, Meaning::Refused) => Err(rule.refusal(record)),
            Some(rule) => Ok(rule),
            None => Err(problem!(
                Unsupported,
                "{operator} is supported from opset {} on, and the model has opset {version}",
                rules[0].since
            )
            .remedy("export it with a later opset, or upgrade it with onnx.version_converter")),
        }
    }

    fn merges(&self, record: &Record) -> bool {
        let rules = self.rules.get(record.operator.as_str());
        rules.is_some_and(|rules| matches!(rules[0].meaning, Meaning::Merging(_)))
    }

    /// Reports the unknown operators inside a node that cannot be imported for want of its inputs.
    fn survey(&self, record: &Record) {
        for inner in record.subgraphs().flat_map(|graph| &graph.body.nodes) {
            if let (false, Err(problem)) =
                (self.model.functions.contains_key(&inner.operator), self.rule(inner))
            {
                self.builder.set_origin(&inner.origin());
                self.builder.fail(problem);
            }
            self.survey(inner);
        }
    }
}

impl<'s, 'b> Scope<'s, 'b> {
    pub fn outermost(importer: &'s Importer<'s, 'b>) -> Scope<'s, 'b> {
        Scope { importer, values: FxHashMap::default(), parent: None, call: None, depth: 0 }
    }

    pub fn set(&mut self, name: &'s str, item: Item<'b>) {
        self.values.insert(name, item);
    }

    pub fn get(&self, name: &str) -> Item<'b> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.parent);
        match scopes.find_map(|scope| scope.values.get(name)) {
            _ if name.is_empty() => Item::Absent,
            Some(item) => item.clone(),
            None => self
                .importer
                .builder
                .fail(problem!(Invalid, "it reads {name:?}, which nothing in the graph produces"))
                .into(),
        }
    }

    /// Imports the nodes in `order`, which `outputs` need. The body's inputs have been set.
    pub fn run(&mut self, body: &'s Body, outputs: &'s [String], mut order: Order<'s>) {
        if order.nodes.iter().any(|&index| self.importer.merges(&body.nodes[index])) {
            // What only a branch that is not taken reads must not be refused.
            let not_taken = self.tensors_not_taken(body, &order);
            not_taken.iter().for_each(|name| self.set(name, Item::NotTaken));
            let known = not_taken.union(&order.sources).copied().collect();
            order = order::needed(body, outputs, &known).unwrap_or(order);
        }
        self.import_all(body, &order);
    }

    /// Imports these nodes, of which the last gives `tensor`, or else the constant of that name. The
    /// answer is the tensor's type if it is random.
    pub fn run_on_trial(
        &mut self,
        body: &'s Body,
        tensor: &'s str,
        nodes: Vec<usize>,
    ) -> Option<Type> {
        let last = nodes.last().map(|&index| &body.nodes[index]);
        let constants: FxHashSet<_> =
            body.constants.iter().map(|(name, _)| name.as_str()).collect();
        let read = nodes.iter().flat_map(|&index| body.nodes[index].reads()).map(String::as_str);
        let sources = read.chain([tensor]).filter(|name| constants.contains(name)).collect();
        self.import_all(body, &Order { nodes, sources });
        let record = last?;
        let type_of = self.importer.rules.get(record.operator.as_str())?[0].random_type?;
        let inputs: Vec<_> = record.inputs.iter().map(|name| self.get(name)).collect();
        let is_known = !inputs.iter().any(Item::is_poison);
        is_known.then(|| {
            type_of(&Node::new(self, record, &record.name, inputs, self.attributes(record))).ok()
        })?
    }

    fn tensors_not_taken(&self, body: &'s Body, order: &Order) -> FxHashSet<&'s str> {
        let mut trial = self.clone();
        self.importer.builder.probe(&[], |_| {
            trial.import_all(body, order);
            vec![]
        });
        let not_taken = trial.values.into_iter().filter(|(_, item)| matches!(item, Item::NotTaken));
        not_taken.map(|(name, _)| name).collect()
    }

    fn import_all(&mut self, body: &'s Body, order: &Order) {
        let b = self.importer.builder;
        self.values.reserve(order.nodes.len() + order.sources.len());
        for (name, constant) in &body.constants {
            if order.sources.contains(name.as_str()) && !self.values.contains_key(name.as_str()) {
                b.set_origin(&Origin::new(name, "constant"));
                self.set(
                    name,
                    b.or_poison(constant.clone().map(|constant| b.constant(constant))).into(),
                );
            }
        }
        for record in order.nodes.iter().map(|&index| &body.nodes[index]) {
            let origin = record.origin();
            let within = |call: &Call| {
                Origin::new(
                    format!("{}/{}", call.name, origin.name().unwrap_or_default()),
                    &record.operator,
                )
            };
            let origin = self.call.map_or_else(|| origin.clone(), within);
            b.set_origin(&origin);
            let results =
                self.import(record, &origin).unwrap_or_else(|problem| vec![b.fail(problem).into()]);
            let mut results = results.into_iter().filter(|_| !b.has_failed());
            for name in &record.outputs {
                let result = results.next().unwrap_or(b.poison().into());
                // The graph may be cut at one of a node's results, and need another.
                if record.outputs.len() == 1 || !order.sources.contains(name.as_str()) {
                    self.set(name, result);
                }
            }
        }
    }

    fn import(&self, record: &Record, origin: &Origin) -> Result<Vec<Item<'b>>> {
        let (importer, seen) = (self.importer, self.importer.nodes_seen.get() + 1);
        importer.nodes_seen.set(seen);
        if seen > MOST_NODES {
            // A probe forgets its problems, so the first node past the limit may not be enough.
            if importer.builder.has_problems() {
                return Ok(vec![importer.builder.give_up().into()]);
            }
            bail!(
                Limit,
                "with its loops written out, the model exceeds the limit of {MOST_NODES} nodes"
            );
        }
        let is_not_taken =
            |name: &String| matches!(self.values.get(name.as_str()), Some(Item::NotTaken));
        if record.inputs.iter().chain(&record.guarded_by).any(is_not_taken)
            && !importer.merges(record)
        {
            return Ok(vec![Item::NotTaken; record.outputs.len()]);
        }
        let name = origin.name().unwrap_or_default();
        let inputs = || -> Vec<_> { record.inputs.iter().map(|name| self.get(name)).collect() };
        let results = match importer.model.functions.get(&record.operator) {
            Some(function) if !importer.custom.has(&record.operator) => {
                self.call(function, name, self.attributes(record), inputs())
            }
            _ => self.apply(importer.rule(record)?, record, name, inputs())?,
        };
        match record.outputs.iter().skip(results.len()).find(|name| !name.is_empty()) {
            Some(name) => {
                bail!(Invalid, "it has {} results, and {name:?} is none of them", results.len())
            }
            None => Ok(results),
        }
    }

    fn apply(
        &self,
        rule: &Rule,
        record: &Record,
        name: &str,
        inputs: Vec<Item<'b>>,
    ) -> Result<Vec<Item<'b>>> {
        if inputs.iter().any(Item::is_poison) {
            self.importer.survey(record);
            return Ok(vec![self.importer.builder.give_up().into()]);
        }
        let node = Node::new(self, record, name, inputs, self.attributes(record));
        let results = rule.apply(&node)?;
        node.check_all_read()?;
        node.check_declared_types(&results).map(|()| results)
    }

    /// With references resolved. One to an attribute that the caller left out is dropped.
    fn attributes<'r>(&'r self, record: &'r Record) -> Vec<(&'r str, &'r Attribute)> {
        let resolve = |value: &'r Attribute| match value {
            Attribute::Reference(to) => {
                self.call?.attributes.iter().find(|(name, _)| name == to).map(|(_, value)| *value)
            }
            value => Some(value),
        };
        record
            .attributes
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), resolve(value)?)))
            .collect()
    }

    /// The results of a function. Inputs that the caller leaves out are absent.
    pub fn call<'c>(
        &'c self,
        function: &'c Function,
        name: &'c str,
        mut attributes: Vec<(&'c str, &'c Attribute)>,
        mut inputs: Vec<Item<'b>>,
    ) -> Vec<Item<'b>> {
        attributes.extend(function.defaults.iter().map(|(name, value)| (name.as_str(), value)));
        inputs.resize(inputs.len().max(function.body.inputs.len()), Item::Absent);
        let call = Call { name, attributes };
        Scope { call: Some(&call), depth: self.depth + 1, ..Scope::outermost(self.importer) }
            .evaluate(&function.body, inputs)
    }

    /// The results of a subgraph of the current node.
    pub fn enter(&self, body: &Body, inputs: Vec<Item<'b>>) -> Vec<Item<'b>> {
        let values = FxHashMap::default();
        Scope {
            importer: self.importer,
            values,
            parent: Some(self),
            call: self.call,
            depth: self.depth + 1,
        }
        .evaluate(body, inputs)
    }

    fn evaluate(mut self, body: &'s Body, inputs: Vec<Item<'b>>) -> Vec<Item<'b>> {
        let b = self.importer.builder;
        // Old models list a subgraph's constants as inputs too.
        let has_default =
            |name: &String| body.constants.iter().any(|(constant, _)| constant == name);
        let order = match body.inputs.get(inputs.len()..) {
            _ if self.depth > MOST_DEPTH => Err(problem!(
                Limit,
                "functions and subgraphs nest deeper than the limit of {MOST_DEPTH}"
            )),
            Some(rest) if rest.iter().all(has_default) => {
                order::needed(body, &body.outputs, &FxHashSet::default())
            }
            _ => Err(problem!(
                Invalid,
                "its body takes {} inputs, and is given {}",
                body.inputs.len(),
                inputs.len()
            )),
        };
        let order = match order {
            Ok(order) if !b.has_failed() => order,
            failure => {
                return vec![
                    failure.map_or_else(|problem| b.fail(problem), |_| b.poison()).into();
                    body.outputs.len()
                ];
            }
        };
        body.inputs.iter().zip(inputs).for_each(|(name, item)| self.set(name, item));
        let caller = b.set_origin(&Origin::default());
        self.run(body, &body.outputs, order);
        b.set_origin(&caller);
        let results: Vec<_> = body.outputs.iter().map(|name| self.get(name)).collect();
        if results.iter().any(Item::is_poison) {
            b.give_up();
        }
        results
    }
}
