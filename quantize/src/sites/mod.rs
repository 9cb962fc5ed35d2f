//! The places where a tensor is rounded to integers.
//!
//! A stored tensor is rounded for all of its readers. An operand of a product is rounded for that
//! product alone, and may have a scale for each channel, which the weights undo.

mod masks;
mod operands;
mod stored;

use rustc_hash::FxHashMap;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{
    DType, Graph, NodeId, Op, Port, Result, Setting, Value, abridged, problem,
};

pub use masks::Masking;
pub use stored::MASKING;
use stored::{Readers, Stored};

use crate::filters::Filters;
use crate::{Request, Width};

/// An operand of a node, by its position.
pub type Edge = (NodeId, usize);

/// Tensors that share one encoding.
pub struct Site {
    pub values: Vec<Value>,
    pub elements: f64,
    pub role: Role,
    pub masking: Option<Masking>,
    /// Where there is no choice.
    pub width: Option<Width>,
    /// What the values cannot exceed, whatever the input.
    pub bounds: [f32; 2],
    /// For each value that is integers already, where those come from.
    pub sources: Vec<Source>,
    /// The sites from which the values are looked up in a table.
    pub arguments: Vec<usize>,
}

pub enum Role {
    Stored(Readers),
    /// With no layers, it is read by a product that has no constant filters.
    Operand {
        layers: Vec<usize>,
        multiplies: f64,
    },
    Output,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Site(usize),
    /// The model came with them.
    Given(Width),
}

/// The products that share constant filters, as the steps of a recurrent layer do.
pub struct Layer {
    pub nodes: Vec<NodeId>,
    pub filters: Filters,
    pub site: usize,
}

pub struct Product {
    pub node: NodeId,
    pub multiplies: f64,
    /// Where its operands are rounded.
    pub edges: Vec<Edge>,
}

#[derive(Default)]
pub struct Sites {
    pub all: Vec<Site>,
    pub layers: Vec<Layer>,
    pub products: Vec<Product>,
    pub stored: FxHashMap<Value, usize>,
    pub operands: FxHashMap<Edge, usize>,
    pub outputs: Vec<Option<usize>>,
    pub sources: FxHashMap<Value, Source>,
    /// Where integers that were cast to float are read as numbers, and not as a mask.
    pub casts: Vec<Edge>,
    /// The constant masks that fusion will not see as part of a softmax.
    pub masks: Vec<Edge>,
}

pub fn op_of(graph: &Graph, value: Value) -> Option<&Nn> {
    if let Op::Nn(op) = &graph.producer(value).op { Some(op) } else { None }
}

/// Whether each element of the result is one of the first operand's, or zero.
pub fn only_picks(op: &Nn) -> bool {
    op.only_moves()
        || op.picks_by_order()
        || matches!(op, Nn::Pad { value, .. } if value.float() == 0.0)
}

/// The operand, if the value is that times a positive number.
fn unscaled(graph: &Graph, value: Value) -> Option<Value> {
    let operands = &graph.producer(value).operands;
    matches!(op_of(graph, value)?, Nn::Map(Func::Mul | Func::Div)).then_some(())?;
    (graph.constant(operands[1])?.uniform()?.float() > 0.0).then(|| operands[0])
}

fn bounds(graph: &Graph, mut value: Value) -> [f32; 2] {
    let mut has_padding = false;
    while let Some(op) = op_of(graph, value).filter(|op| only_picks(op)) {
        has_padding |= matches!(op, Nn::Pad { .. });
        value = graph.producer(value).operands[0];
    }
    let [low, high] = match op_of(graph, value) {
        Some(Nn::Map(Func::Clamp { min, max })) => [min.float() as f32, max.float() as f32],
        Some(Nn::Map(Func::Sigmoid) | Nn::Softmax { .. }) => [0.0, 1.0],
        Some(Nn::Map(Func::Tanh | Func::Erf | Func::Sin | Func::Cos)) => [-1.0, 1.0],
        _ => [f32::NEG_INFINITY, f32::INFINITY],
    };
    if has_padding { [low.min(0.0), high.max(0.0)] } else { [low, high] }
}

/// Whether another quantizer has already said how all of the value is rounded.
fn is_quantized_later(graph: &Graph, value: Value) -> bool {
    let mut open = vec![value.node];
    while let Some(id) = open.pop() {
        if graph.outputs.iter().any(|port| port.value.node == id) {
            return false;
        }
        for reader in graph.consumers(id) {
            match &graph.node(reader).op {
                Op::Nn(Nn::Map(Func::Quantize { .. })) => {}
                Op::Nn(op) if only_picks(op) || matches!(op, Nn::Map(Func::Clamp { .. })) => {
                    open.push(reader)
                }
                _ => return false,
            }
        }
    }
    true
}

impl Sites {
    pub fn of(graph: &Graph, request: &Request) -> Result<Sites> {
        let (mut sites, mut stored) = (Sites::default(), Stored::of(graph));
        let operands = operands::find(graph, &stored, &mut sites);
        sites.store_what_is_moved(graph, &mut stored, &operands.moved_by);
        sites.add_stored(graph, &stored, request);
        operands.add_to(&mut sites, graph, request);
        sites.add_outputs(graph, &stored, request)?;
        for (id, node) in graph.nodes().filter(|&(id, _)| !stored.is_fused(id)) {
            let is_constant = |&index: &usize| graph.constant(node.operands[index]).is_some();
            sites.masks.extend(stored.mask_of(node).filter(is_constant).map(|index| (id, index)));
        }
        for index in 0..sites.all.len() {
            sites.trace(index, graph, &stored, request);
        }
        Ok(sites)
    }

    /// The values whose statistics are needed.
    pub fn observed(&self, graph: &Graph) -> Vec<Value> {
        let layers = self.layers.iter().flat_map(|layer| &layer.nodes);
        let of_layers = layers.map(|&id| graph.node(id).operands[0]);
        let maskings = self.all.iter().filter_map(|site| site.masking.as_ref());
        let unmasked = maskings.flat_map(|masking| &masking.unmasked);
        self.all
            .iter()
            .flat_map(|site| &site.values)
            .chain(unmasked)
            .copied()
            .chain(of_layers)
            .collect()
    }

    fn push(&mut self, values: Vec<Value>, role: Role, width: Option<Width>) -> usize {
        let (elements, masking, bounds, sources, arguments) = Default::default();
        self.all.push(Site { values, elements, role, masking, width, bounds, sources, arguments });
        self.all.len() - 1
    }

    /// A device moves 8 or 16 bits far faster than sums, which only a reshape of rows may keep.
    fn store_what_is_moved(&self, graph: &Graph, stored: &mut Stored, rounded: &[NodeId]) {
        let rounded: rustc_hash::FxHashSet<_> = rounded.iter().collect();
        for (id, node) in graph.nodes() {
            let (Op::Nn(op), Some(&x)) = (&node.op, node.operands.first()) else { continue };
            let is_free =
                matches!(op, Nn::Reshape { shape } if shape.last() == graph.ty(x).shape.last());
            let is_exempt = is_free && !stored.facts(x).is_curved
                || rounded.contains(&id)
                || stored.is_fused(id);
            if only_picks(op)
                && !is_exempt
                && stored.is_activation(x)
                && !is_quantized_later(graph, x)
            {
                stored.values.entry(x).or_default();
            }
        }
    }

    fn add_stored(&mut self, graph: &Graph, stored: &Stored, request: &Request) {
        for (id, node) in graph.nodes().filter(|(_, node)| node.results.len() == 1) {
            let value = Value::new(id, 0);
            if !stored.is_activation(value) {
                continue;
            }
            let readers = stored.values.get(&value).copied();
            let source = self.source_of(graph, value).or_else(|| {
                let is_port = node.op == Op::Input && !is_quantized_later(graph, value);
                let role = Role::Stored(readers.or(is_port.then(Readers::default))?);
                let site = self.push(vec![value], role, is_port.then_some(request.width));
                self.stored.insert(value, site);
                Some(Source::Site(site))
            });
            if let (Some(Source::Site(site)), Some(new)) = (source, readers)
                && let Role::Stored(readers) = &mut self.all[site].role
            {
                readers.has_table |= new.has_table;
                readers.has_softmax |= new.has_softmax;
            }
            self.sources.extend(source.map(|source| (value, source)));
        }
        for (id, node) in graph.nodes().filter(|(id, _)| !stored.masks.contains(id)) {
            let is_cast = |&index: &usize| {
                let x = node.operands[index];
                matches!(op_of(graph, x), Some(Nn::Map(Func::Cast { .. })))
                    && stored.is_activation(x)
            };
            self.casts.extend((0..node.operands.len()).filter(is_cast).map(|index| (id, index)));
        }
    }

    /// Where a value is integers without being rounded itself.
    fn source_of(&self, graph: &Graph, value: Value) -> Option<Source> {
        let (op, operands) = (op_of(graph, value)?, &graph.producer(value).operands);
        let first = *operands.first()?;
        let dtype = graph.ty(first).dtype;
        let given = Source::Given(if dtype.bits() <= 8 { Width::Narrow } else { Width::Wide });
        match op {
            Nn::Map(Func::Dequantize) => {
                let has_one_scale =
                    graph.constant(operands[1]).is_some_and(|x| x.uniform().is_some());
                (has_one_scale && dtype.bits() <= 16).then_some(given)
            }
            Nn::Map(Func::Cast { to: DType::F32 }) => Some(given),
            // A sort finds its elements again by equality, so they must not be rounded anew.
            Nn::Map(Func::Select) => {
                let source =
                    |x: Value| self.sources.get(&x).filter(|_| unscaled(graph, x).is_none());
                source(operands[1])
                    .filter(|&then| {
                        matches!(then, Source::Site(_)) && Some(then) == source(operands[2])
                    })
                    .copied()
            }
            _ if only_picks(op) => self.sources.get(&first).copied(),
            _ => self.sources.get(&unscaled(graph, value)?).copied(),
        }
    }

    fn add_outputs(&mut self, graph: &Graph, stored: &Stored, request: &Request) -> Result<()> {
        let states =
            request.states.iter().map(|state| (&state.output, &state.input, request.widest()));
        let feedback =
            request.feedback.iter().map(|(output, input)| (output, input, request.width));
        let mut shared = FxHashMap::default();
        for (output, input, width) in states {
            if let Some(&site) = self.stored.get(&port(&graph.inputs, input, "input")?) {
                shared.insert(output, (site, width));
            }
        }
        for (output, input, width) in feedback {
            let ends =
                [port(&graph.outputs, output, "output")?, port(&graph.inputs, input, "input")?];
            let site = self.stored.get(&ends[1]).filter(|_| stored.is_activation(ends[0]));
            let site = site.ok_or_else(|| {
                problem!(
                    Argument,
                    "{output:?} and {input:?} are not both floats that are to be quantized"
                )
                .in_setting(Setting::Feedback)
            })?;
            shared.insert(output, (*site, width));
        }
        let width = if request.has_integer_ports { request.width } else { request.widest() };
        for Port { name, value } in &graph.outputs {
            let is_given = matches!(self.sources.get(value), Some(Source::Given(_)))
                && is_dequantized(graph, *value);
            let site = match shared.get(name) {
                Some(&(site, width)) => {
                    self.all[site].values.push(*value);
                    self.all[site].width = Some(width);
                    Some(site)
                }
                None if is_given || !graph.ty(*value).dtype.is_float() => None,
                None => Some(self.push(vec![*value], Role::Output, Some(width))),
            };
            self.outputs.push(site);
        }
        Ok(())
    }

    fn trace(&mut self, index: usize, graph: &Graph, stored: &Stored, request: &Request) {
        let (mut sources, mut arguments) = (vec![], vec![]);
        let mut ends = [f32::INFINITY, f32::NEG_INFINITY];
        for &value in &self.all[index].values {
            let [low, high] = bounds(graph, value);
            ends = [ends[0].min(low), ends[1].max(high)];
            let source = self.sources.get(&value).filter(|&&source| source != Source::Site(index));
            let facts = stored.facts(value);
            match (
                source,
                facts.argument.filter(|_| facts.is_curved).and_then(|x| self.sources.get(&x)),
            ) {
                (Some(&source), _) => sources.push(source),
                (None, Some(&Source::Site(argument))) => arguments.push(argument),
                _ => {}
            }
        }
        let site = &mut self.all[index];
        let readers = if let Role::Stored(readers) = site.role { Some(readers) } else { None };
        site.masking = Masking::of(graph, stored, &site.values, readers);
        let is_stored = matches!(site.role, Role::Stored(_));
        if is_stored && site.values.iter().any(|&x| stored.facts(x).is_masked) {
            site.width.get_or_insert(request.widest());
        }
        site.elements =
            site.values.iter().filter_map(|&x| graph.ty(x).count().int()).sum::<i64>() as f64;
        (site.bounds, site.sources, site.arguments) = (ends, sources, arguments);
    }
}

fn is_dequantized(graph: &Graph, mut value: Value) -> bool {
    while op_of(graph, value).is_some_and(|op| only_picks(op) && !matches!(op, Nn::Pad { .. })) {
        value = graph.producer(value).operands[0];
    }
    op_of(graph, value) == Some(&Nn::Map(Func::Dequantize))
}

fn port(ports: &[Port], name: &str, side: &str) -> Result<Value> {
    ports.iter().find(|port| port.name == name).map(|port| port.value).ok_or_else(|| {
        let names = abridged(ports.iter().map(|port| format!("{:?}", port.name)));
        problem!(Argument, "the model has no {side} {name:?}, but [{names}]")
            .in_setting(Setting::Feedback)
    })
}
