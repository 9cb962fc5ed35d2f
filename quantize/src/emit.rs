//! Builds the quantized graph: the float one, with a Quantize and a Dequantize at each site.

use ndarray::{Array2, ArrayView2, Axis};
use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Dim, Few, Graph, Node, NodeId, Op, Origin, Tensor, Value};
use tosalize_legalize::passes::State;
use tosalize_legalize::passes::rebuild::{builder_for, copy, walk};
use tosalize_legalize::{Builder, Outcome, Val};

use crate::encoding::{Choice, Encoding};
use crate::filters::Kind;
use crate::rounding::Weights;
use crate::sites::{Edge, MASKING, Sites, Source};
use crate::{Request, Width};

/// A smaller table of embeddings keeps its precision, at four bytes for each element.
const LEAST_EMBEDDINGS: usize = 1 << 12;
const SATURATED: &str =
    "integers that are read as floats saturate at 32,767, or at 127 without the extension int16";

pub struct Choices<'c> {
    pub graph: &'c Graph,
    pub sites: &'c Sites,
    /// By site.
    pub encodings: Vec<Choice>,
    /// By layer.
    pub weights: Vec<Weights>,
}

struct Emitter<'c, 'b> {
    choices: &'c Choices<'c>,
    request: &'c Request,
    builder: &'b Builder,
    layers: FxHashMap<NodeId, usize>,
    casts: FxHashSet<Edge>,
    masks: FxHashSet<Edge>,
    /// Made once, though several nodes may share them.
    filters: FxHashMap<usize, Val<'b>>,
    /// For each site that rounds anything, its first value and the integers for that.
    codes: FxHashMap<usize, (Value, Val<'b>)>,
}

impl Choices<'_> {
    pub fn encoding(&self, site: usize) -> &Encoding {
        &self.encodings[site].encoding
    }

    /// Where the operand at an edge gets its integers from: its own site, or one before it.
    pub fn source(&self, (node, index): Edge, site: usize) -> Source {
        let encoding = self.encoding(site);
        match self.sites.sources.get(&self.graph.node(node).operands[index]) {
            _ if encoding.is_by_channel() => Source::Site(site),
            Some(&Source::Site(source)) if self.encoding(source).width <= encoding.width => {
                Source::Site(source)
            }
            Some(&Source::Given(width)) if width <= encoding.width => Source::Given(width),
            _ => Source::Site(site),
        }
    }

    /// What takes the place of the mask's number at a node, beside which fixed point would keep nothing
    /// of the rest. Added to any real number, it is still below the range of the masked tensor.
    fn far_below(&self, id: NodeId) -> f64 {
        let size =
            |site: usize| self.encoding(site).range().map(f32::abs).into_iter().fold(0.0, f32::max);
        let masking = |site: usize| self.sites.all[site].masking.as_ref();
        match self.sites.stored.get(&Value::new(id, 0)) {
            Some(&site) if masking(site).is_some_and(|masking| masking.stand_in == 0.0) => {
                -64.0 * f64::from(size(site))
            }
            _ => {
                let sites = (0..self.sites.all.len()).filter(|&site| {
                    masking(site).is_some_and(|masking| !masking.unmasked.is_empty())
                });
                sites.map(|site| -4.0 * f64::from(size(site))).fold(-16384.0, f64::min)
            }
        }
    }

    pub fn state(&self, state: &State) -> State {
        let input = self.graph.inputs.iter().find(|port| port.name == state.input);
        let Some(&site) = input.and_then(|port| self.sites.stored.get(&port.value)) else {
            return state.clone();
        };
        let scale = f64::from(self.encoding(site).scale);
        let reals =
            state.initial.tensor().floats().into_iter().map(|real| (real / scale).round() * scale);
        State {
            initial: Tensor::collect(DType::F32, state.initial.shape(), reals).into(),
            ..state.clone()
        }
    }

    /// Its ports that stay floats have the types of those of `source`.
    pub fn graph_like(&self, source: &Graph, request: &Request) -> Outcome<Graph> {
        let mut graph = self
            .build(if request.has_integer_ports { self.graph } else { source }, request, false)?
            .0;
        graph.notes.extend(source.notes.iter().cloned());
        Ok(graph)
    }

    /// After its own outputs it has the integers of the sites that come with it, each for one value.
    pub fn graph_with_codes(&self, request: &Request) -> Outcome<(Graph, Vec<(usize, Value)>)> {
        self.build(self.graph, request, true)
    }

    fn build(
        &self,
        ports: &Graph,
        request: &Request,
        shows_codes: bool,
    ) -> Outcome<(Graph, Vec<(usize, Value)>)> {
        let (graph, builder) = (self.graph, builder_for(self.graph, &request.settings));
        let layers = self.sites.layers.iter().enumerate();
        let mut emitter = Emitter {
            choices: self,
            request,
            builder: &builder,
            layers: layers
                .flat_map(|(index, layer)| layer.nodes.iter().map(move |&id| (id, index)))
                .collect(),
            casts: self.sites.casts.iter().copied().collect(),
            masks: self.sites.masks.iter().copied().collect(),
            filters: FxHashMap::default(),
            codes: FxHashMap::default(),
        };
        // A state is held as its prepared type, since only its own graph reads it.
        let dtype = |name: &String, outer: Value, inner: Value| {
            let is_state =
                request.states.iter().any(|state| [&state.input, &state.output].contains(&name));
            if is_state { graph.ty(inner).dtype } else { ports.ty(outer).dtype }
        };
        let (mut inputs, mut by_name) = (vec![], FxHashMap::default());
        for (port, outer) in graph.inputs.iter().zip(&ports.inputs) {
            let ty = graph.ty(port.value);
            builder.set_origin(&Origin::new(&port.name, "input"));
            let input = builder
                .input(&port.name, ty.with_dtype(dtype(&port.name, outer.value, port.value)));
            by_name.insert(&port.name, input);
            inputs.push(emitter.stored(port.value, input.cast(ty.dtype)));
        }
        let outputs = walk(&builder, graph, &graph.uses(), inputs, |id, node, operands| {
            emitter.node(id, node, operands)
        })?;
        for (index, (port, y)) in graph.outputs.iter().zip(outputs).enumerate() {
            if let Some(&input) = by_name.get(&port.name) {
                builder.output(&port.name, input);
                continue;
            }
            builder.set_origin(&graph.producer(port.value).origin);
            let y = self.sites.outputs[index]
                .map_or(y, |site| emitter.rounded(site, port.value, emitter.as_number(y)));
            builder.set_origin(&y.origin());
            builder.output(
                &port.name,
                y.cast(dtype(&port.name, ports.outputs[index].value, port.value)),
            );
        }
        let mut codes: Vec<_> = emitter.codes.into_iter().filter(|_| shows_codes).collect();
        codes.sort_by_key(|(site, (value, _))| (value.node, *site));
        codes.iter().for_each(|(_, (_, integers))| builder.output("", *integers));
        let shown = codes.into_iter().map(|(site, (value, _))| (site, value)).collect();
        Ok((builder.finish()?, shown))
    }
}

impl<'b> Emitter<'_, 'b> {
    fn node(&mut self, id: NodeId, node: &Node, operands: &[Val<'b>]) -> Outcome<Few<Val<'b>>> {
        let operands: Vec<_> =
            operands.iter().enumerate().map(|(index, &x)| self.operand((id, index), x)).collect();
        let result = match (&node.op, self.layers.get(&id)) {
            (Op::Nn(op), Some(&layer)) => Some(self.layer(layer, op, &operands)),
            (Op::Nn(op), None) if op.accumulation().is_some() => {
                let factors = operands[..2].iter().map(|&x| with_one_scale(x).unwrap_or(x));
                Some(self.builder.apply(
                    op.clone(),
                    &factors.chain(operands[2..].iter().copied()).collect::<Vec<_>>(),
                ))
            }
            (Op::Nn(Nn::Pad { pads, value }), _)
                if value.float() < (-MASKING).into() && operands[0].dtype().is_float() =>
            {
                Some(operands[0].pad(pads, value.float().max(self.choices.far_below(id))))
            }
            (Op::Nn(Nn::Gather { axis: 0, batch: 0 }), _) => embeddings(operands[0], operands[1]),
            _ => None,
        };
        let mut results = match result {
            Some(result) => Few::from_elem(result, 1),
            None => copy(self.builder, node, &operands, &|region| Ok(region.clone()))?,
        };
        if let [result] = &mut results[..] {
            *result = self.stored(Value::new(id, 0), *result);
        }
        Ok(results)
    }

    fn operand(&mut self, edge: Edge, x: Val<'b>) -> Val<'b> {
        let x = if self.casts.contains(&edge) { self.as_number(x) } else { x };
        let x = if self.masks.contains(&edge) { x.max(self.choices.far_below(edge.0)) } else { x };
        match self.choices.sites.operands.get(&edge) {
            Some(&site) if self.choices.source(edge, site) == Source::Site(site) => {
                self.rounded(site, self.choices.graph.node(edge.0).operands[edge.1], x)
            }
            _ => x,
        }
    }

    /// Integers that are cast to float become quantized numbers with a step of one.
    fn as_number(&self, x: Val<'b>) -> Val<'b> {
        let Some((_, operands)) = x.produced_by(|op| matches!(op, Nn::Map(Func::Cast { .. })))
        else {
            return x;
        };
        let widest = self.request.widest().dtype();
        let codes = match operands[0].dtype() {
            dtype if dtype.is_float() => return x,
            DType::Bool => operands[0].cast(Width::Narrow.dtype()),
            dtype if (8..=widest.bits()).contains(&dtype.bits()) => operands[0],
            dtype => {
                self.builder.note(SATURATED);
                let (least, greatest) = widest.range();
                operands[0]
                    .clamp(least.max(dtype.range().0), greatest.min(dtype.range().1))
                    .cast(widest)
            }
        };
        codes.dequantize(x.like(1), codes.like(0))
    }

    fn stored(&mut self, value: Value, x: Val<'b>) -> Val<'b> {
        self.choices.sites.stored.get(&value).map_or(x, |&site| self.rounded(site, value, x))
    }

    /// With scales by channel, the result is `(x − offset) · multiplier`.
    fn rounded(&mut self, site: usize, value: Value, x: Val<'b>) -> Val<'b> {
        let (b, encoding) = (self.builder, self.choices.encoding(site));
        let (scale, zero_point) =
            (x.like(encoding.scale), b.scalar(encoding.width.dtype(), encoding.zero_point));
        let scaled = match encoding.is_by_channel() {
            true => by_channel(x, &encoding.offsets, &encoding.multipliers, encoding.range()[1]),
            false => x,
        };
        let codes = scaled.quantize(scale, zero_point);
        self.codes.entry(site).or_insert((value, codes));
        // If floats are left after it, their reader is to blame, and not the node before.
        let outer =
            b.set_origin(&Origin::new(codes.origin().name().unwrap_or_default(), "dequantization"));
        let real = codes.dequantize(scale, zero_point);
        b.set_origin(&outer);
        real
    }

    fn layer(&mut self, index: usize, op: &Nn, operands: &[Val<'b>]) -> Val<'b> {
        let (b, filters) = (self.builder, &self.choices.sites.layers[index].filters);
        let Weights { codes, scales, bias_changes, .. } = &self.choices.weights[index];
        let weights = *self.filters.entry(index).or_insert_with(|| {
            let (rows, shape) = (codes.nrows(), operands[1].shape());
            let by_row = matrix(b, codes).reshape(&[
                rows.into(),
                filters.group_channels().into(),
                filters.taps.into(),
            ]);
            let (codes, axis) = match filters.kind {
                Kind::Dense => (by_row.transpose(&[2, 1, 0]), shape.len() - 1),
                _ => (by_row.transposed(), 0),
            };
            codes
                .reshape(&shape)
                .dequantize(vector(b, scales).placed(axis, shape.len()), codes.like(0))
        });
        let change = vector(b, bias_changes);
        match filters.kind {
            Kind::Dense => b.apply(op.clone(), &[operands[0], weights]) + change,
            _ => b.apply(
                op.clone(),
                &[operands[0], weights, operands.get(2).map_or(change, |&bias| bias + change)],
            ),
        }
    }
}

fn vector<'b>(b: &'b Builder, elements: &[f32]) -> Val<'b> {
    b.constant(Tensor::from_vec(DType::F32, &[elements.len()], elements.to_vec()))
}

fn matrix<'b>(b: &'b Builder, codes: &Array2<i8>) -> Val<'b> {
    b.constant(Tensor::from_vec(DType::I8, codes.shape(), codes.iter().copied().collect()))
}

/// `(x − offsets) · multipliers`, as near to the product before it as it can be, where it is free.
/// The result is about to saturate where `x` is `greatest` or less.
fn by_channel<'b>(x: Val<'b>, offsets: &[f32], multipliers: &[f32], greatest: f32) -> Val<'b> {
    let b = x.builder;
    let shifted = match x.produced_by(|_| true) {
        Some((Nn::Map(Func::Clamp { min, max }), inner))
            if offsets.is_empty()
                && min.float() == 0.0
                && f64::from(greatest) <= max.float() * 1.0001 =>
        {
            return (inner[0] * vector(b, multipliers)).relu();
        }
        Some((Nn::Concat { axis }, parts))
            if !parts
                .iter()
                .any(|part| part.produced_by(|op| matches!(op, Nn::Concat { .. })).is_some()) =>
        {
            let mut start = 0;
            let part = |&part: &Val<'b>| {
                let count = part.dim(part.rank() - 1).size().unwrap_or(0);
                let channels = start..start + count;
                start += if axis + 1 == x.rank() { count } else { 0 };
                by_channel(
                    part,
                    offsets.get(channels.clone()).unwrap_or(&[]),
                    &multipliers[channels],
                    greatest,
                )
            };
            return b.concat(&parts.iter().map(part).collect::<Vec<_>>(), axis);
        }
        _ if offsets.is_empty() => x,
        Some((Nn::Map(Func::Add), terms)) if terms[1].is_constant() => {
            terms[0] + (terms[1] - vector(b, offsets))
        }
        _ => x + -vector(b, offsets),
    };
    shifted * vector(b, multipliers)
}

/// For the constant float operand of a product that can have only one scale.
fn with_one_scale(weights: Val) -> Option<Val> {
    let tensor = weights.constant().filter(|weights| weights.dtype() == DType::F32)?.tensor();
    let largest =
        tensor.elements::<f32>().iter().fold(1e-30, |largest: f32, x| largest.max(x.abs()));
    let (scale, zero) = (weights.like(largest / 127.0), weights.builder.scalar(DType::I8, 0));
    Some(weights.quantize(scale, zero).dequantize(scale, zero))
}

/// Rows of a table of 8 bits, which has a scale for each row and one for each column.
fn embeddings<'b>(table: Val<'b>, indices: Val<'b>) -> Option<Val<'b>> {
    let b = table.builder;
    let is_large = table.dtype() == DType::F32
        && table.rank() == 2
        && Dim::from(LEAST_EMBEDDINGS).at_most(table.len());
    let tensor = table.constant().filter(|_| is_large)?.tensor();
    let reals =
        ArrayView2::from_shape((tensor.shape()[0], tensor.shape()[1]), tensor.elements::<f32>())
            .ok()?;
    let powers = reals.fold_axis(Axis(0), 1e-30, |sum, x| sum + x * x);
    let columns = powers.mapv(|power| (power / reals.nrows() as f32).sqrt());
    columns.iter().all(|scale| scale.is_finite()).then_some(())?;
    let (mut codes, mut rows) = (Array2::zeros(reals.dim()), vec![]);
    for (reals, mut codes) in reals.rows().into_iter().zip(codes.rows_mut()) {
        let scaled = &reals / &columns;
        let scale = scaled.fold(1e-30, |largest: f32, x| largest.max(x.abs())) / 127.0;
        codes.assign(&scaled.mapv(|x| (x / scale).round() as i8));
        rows.push(scale);
    }
    let picked = matrix(b, &codes).take(0, indices);
    let scales = vector(b, &rows).unsqueeze(1).take(0, indices);
    Some(picked.dequantize(table.like(1), picked.like(0)) * scales * vector(b, &columns.to_vec()))
}
