//! A source model as untyped records, the same for every framework.

use std::collections::{BTreeSet, HashMap, HashSet};

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Constant, DType, Diagnostic, Origin, Result, bail};

/// How deep subgraphs and function calls may nest.
pub const MOST_DEPTH: usize = 48;
/// The most nodes that a model may have, once functions and loops are written out.
pub const MOST_NODES: usize = 1 << 21;

pub struct SourceModel {
    pub main: Body,
    /// The declarations of `main.inputs`.
    pub inputs: Vec<Input>,
    /// By the operator that calls them.
    pub functions: HashMap<String, Function>,
    /// Where the images at the model's interface have their channels.
    pub layout: Layout,
    /// By tensor, in a framework that declares every one. No two bodies then share a name.
    pub declared: HashMap<String, Declared>,
    pub states: Vec<State>,
    /// Whether the framework defines its quantized operators bit for bit.
    pub has_exact_integers: bool,
    /// What the user should know of the file as a whole.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct Declared {
    /// `None` if there is no such type here.
    pub dtype: Option<DType>,
    /// Whether the file has fewer bits for an element than `dtype`.
    pub is_packed: bool,
    /// `None` if the tensor is not quantized.
    pub scales: Result<Option<Scales>>,
}

/// An integer stands for `(q − zero_point) · scale`. Both are single numbers, or have the tensor's
/// rank and an entry for each block of it.
#[derive(Clone)]
pub struct Scales {
    pub scales: Constant,
    pub zero_points: Constant,
}

/// A tensor that keeps its value from one run to the next.
pub struct State {
    /// The tensors of the main body that hold it when a run starts, when the first does, and when
    /// a run ends. Nothing computes the first of these.
    pub name: String,
    pub initial: String,
    pub last: String,
    /// Names that no tensor has, for outputs with the last value and with the initial one.
    pub next_name: String,
    pub initial_name: String,
    /// Whether another graph of the same file uses it too.
    pub is_shared: bool,
}

pub struct Input {
    pub dtype: Result<DType>,
    /// `None` if not even the rank is given.
    pub shape: Option<Vec<DeclaredSize>>,
}

#[derive(Clone)]
pub enum DeclaredSize {
    Fixed(usize),
    Named(String),
    Open,
    /// It is open, and has this value unless the user gives another or keeps it open.
    Default(usize),
}

/// A graph, a subgraph or the body of a function. The empty name stands for no tensor.
#[derive(Default)]
pub struct Body {
    pub inputs: Vec<String>,
    /// Those that are declared, in a framework whose subgraphs can tell.
    pub input_ranks: Vec<Option<usize>>,
    pub outputs: Vec<String>,
    /// One that cannot be read is a problem only if it is needed. An input may have the same name.
    pub constants: Vec<(String, Result<Constant>)>,
    pub nodes: Vec<Record>,
}

pub struct Function {
    pub body: Body,
    pub defaults: Vec<(String, Attribute)>,
}

#[derive(Default)]
pub struct Record {
    pub name: String,
    /// With its domain in front, if that is not the framework's own.
    pub operator: String,
    /// Of the operator set, in a framework that has versions.
    pub version: i64,
    pub inputs: Vec<String>,
    /// The name of each input, in a framework whose inputs have names.
    pub arguments: Vec<String>,
    /// Tensors that it does not read, but whose branch it belongs to.
    pub guarded_by: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
    /// What the reader has found against it, which matters only if the node is needed.
    pub problem: Option<Box<Diagnostic>>,
}

pub enum Attribute {
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Attribute>),
    Tensor(Box<Result<Constant>>),
    Graph(Box<Subgraph>),
    /// The name of one of the model's functions.
    Function(String),
    /// Stands for an attribute of the node that calls the function.
    Reference(String),
    /// Of a kind that no rule reads.
    Other,
}

pub struct Subgraph {
    pub body: Body,
    /// The tensors that it reads from the graphs around it.
    pub captures: BTreeSet<String>,
}

impl From<Body> for Subgraph {
    fn from(body: Body) -> Subgraph {
        let defined: HashSet<_> = body.defined().collect();
        let read = body.nodes.iter().flat_map(Record::reads).chain(&body.outputs);
        Subgraph { captures: read.filter(|name| !defined.contains(name)).cloned().collect(), body }
    }
}

impl Body {
    pub fn defined(&self) -> impl Iterator<Item = &String> {
        let results = self.nodes.iter().flat_map(|node| &node.outputs);
        self.inputs
            .iter()
            .chain(self.constants.iter().map(|(name, _)| name))
            .chain(results)
            .filter(|name| !name.is_empty())
    }
}

impl Record {
    /// A node with no name goes by its first result.
    pub fn origin(&self) -> Origin {
        let name = [&self.name].into_iter().chain(&self.outputs).find(|name| !name.is_empty());
        Origin::new(name.unwrap_or(&self.name), &self.operator)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Subgraph> {
        self.attributes.iter().filter_map(|(_, value)| {
            if let Attribute::Graph(graph) = value { Some(&**graph) } else { None }
        })
    }

    /// The names that may be those of functions which it calls.
    fn callees(&self) -> impl Iterator<Item = &String> {
        let values = self.attributes.iter().flat_map(|(_, value)| match value {
            Attribute::List(items) => items,
            single => std::slice::from_ref(single),
        });
        values
            .filter_map(
                |value| if let Attribute::Function(name) = value { Some(name) } else { None },
            )
            .chain([&self.operator])
    }

    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs
            .iter()
            .chain(&self.guarded_by)
            .chain(self.subgraphs().flat_map(|graph| &graph.captures))
            .filter(|name| !name.is_empty())
    }
}

impl Scales {
    /// The scale and the zero point, if there is only one of each.
    pub fn single(&self) -> Option<(f32, i32)> {
        Some((self.scales.uniform()?.float() as f32, self.zero_points.uniform()?.int() as i32))
    }
}

impl SourceModel {
    /// One that has no functions, declarations or state.
    pub fn plain(main: Body, inputs: Vec<Input>, layout: Layout) -> SourceModel {
        let (functions, declared, states) = Default::default();
        SourceModel {
            main,
            inputs,
            functions,
            layout,
            declared,
            states,
            has_exact_integers: false,
            notes: vec![],
        }
    }

    /// Refuses functions whose inlining would not end, or not soon.
    pub(super) fn check_functions(&self) -> Result<()> {
        match self.inlined_size(&self.main, &mut HashMap::new(), 0)? {
            size if size > MOST_NODES => bail!(
                Limit,
                "with its functions inlined, the model exceeds the limit of {MOST_NODES} nodes"
            ),
            _ => Ok(()),
        }
    }

    /// `sizes` has `None` for the functions that are being measured.
    fn inlined_size<'m>(
        &'m self,
        body: &'m Body,
        sizes: &mut HashMap<&'m str, Option<usize>>,
        depth: usize,
    ) -> Result<usize> {
        if depth > MOST_DEPTH {
            bail!(Limit, "functions and subgraphs nest deeper than the limit of {MOST_DEPTH}");
        }
        let mut total = body.nodes.len();
        for node in &body.nodes {
            for graph in node.subgraphs() {
                total = total.saturating_add(self.inlined_size(&graph.body, sizes, depth + 1)?);
            }
            for (name, function) in
                node.callees().filter_map(|name| self.functions.get_key_value(name))
            {
                let size = match sizes.insert(name, None) {
                    Some(None) => bail!(
                        Invalid,
                        "the function {name:?} is recursive: it ends up calling itself"
                    ),
                    Some(Some(size)) => size,
                    None => self.inlined_size(&function.body, sizes, depth + 1)?,
                };
                sizes.insert(name, Some(size));
                total = total.saturating_add(size);
            }
        }
        Ok(total)
    }
}
