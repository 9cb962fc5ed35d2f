//! Converts tensors between the source model's types and those of the TOSA graph.

use std::collections::HashMap;

use tosalize_dialects::{DType, Diagnostic, Graph as Ir, Listed, Result, Scalar, Tensor};
use tosalize_dialects::{bail, problem};

use crate::import::missing_input;
use crate::io::numpy::stored_as;
use crate::{Graph, Port, Size, Tensors};

/// The element types of a source model's inputs and outputs, by name.
pub struct SourceTypes(HashMap<String, DType>);

impl SourceTypes {
    pub fn of(model: &Ir) -> SourceTypes {
        let ports = model.inputs.iter().chain(&model.outputs);
        SourceTypes(ports.map(|port| (port.name.clone(), model.ty(port.value).dtype)).collect())
    }

    pub fn get(&self, name: &str) -> Option<DType> {
        self.0.get(name).copied()
    }
}

/// The graph's inputs in order, or what is wrong with each.
pub fn inputs(graph: &Graph, given: &Tensors) -> Result<Vec<Tensor>, Vec<Diagnostic>> {
    let (mut tensors, mut problems) = (vec![], vec![]);
    for port in graph.inputs() {
        let tensor = given.get(&port.name).ok_or_else(|| missing_input(given.keys()));
        match tensor.and_then(|tensor| input(port, &tensor.0, graph.is_from_tosa)) {
            Ok(tensor) => tensors.push(tensor),
            Err(problem) => problems.push(problem.about(format_args!("input {port}"))),
        }
    }
    if problems.is_empty() { Ok(tensors) } else { Err(problems) }
}

/// What a run does to the tensors given that their owner may not expect.
pub fn notes(graph: &Graph, given: &Tensors) -> impl Iterator<Item = String> {
    let dtypes: HashMap<_, _> =
        graph.inputs().iter().map(|port| (&port.name, port.dtype)).collect();
    given.iter().filter_map(move |(name, tensor)| match (tensor.dtype(), dtypes.get(name)) {
        (DType::F64, Some(DType::F32)) => {
            Some(format!("the f64 data for {name:?} was rounded to f32"))
        }
        (_, Some(_)) => None,
        (_, None) => Some(format!("the graph reads no input {name:?}")),
    })
}

pub fn outputs(graph: &Graph, computed: Vec<Tensor>) -> Tensors {
    let output = |(port, tensor): (&Port, Tensor)| {
        let tensor = with_same_bits(&tensor, port.held_dtype()).cast(port.dtype);
        (port.name.clone(), crate::Tensor(tensor))
    };
    graph.outputs().iter().zip(computed).map(output).collect()
}

fn input(port: &Port, given: &Tensor, is_from_tosa: bool) -> Result<Tensor> {
    let (found, wanted) = (given.dtype(), port.dtype);
    let fits = |(size, &given): (&Size, &usize)| size.fixed().is_none_or(|size| size == given);
    if given.shape().len() != port.shape.len() || !port.shape.iter().zip(given.shape()).all(fits) {
        bail!(Argument, "the tensor given has the shape {}", Listed(given.shape()));
    }
    let tensor = match (found, wanted) {
        (DType::U8, DType::F8E4M3 | DType::F8E5M2) => given.reinterpreted(wanted),
        (DType::Bool, DType::Bool) if given.bytes().iter().any(|&byte| byte > 1) => {
            Tensor::collect(wanted, given.shape(), given.scalars())
        }
        (DType::F64, DType::F32) => narrowed(given, wanted)?,
        _ if found == wanted || found == stored_as(wanted) => narrowed(given, port.held_dtype())?,
        // The data of the model that the file was made from.
        _ if is_from_tosa && found.signed() == wanted => given.clone(),
        _ if is_from_tosa && found.narrowed().signed() == wanted => {
            narrowed(given, found.narrowed())?
        }
        _ => {
            let problem = problem!(Argument, "the tensor given has the type {found}");
            return Err(problem.remedy(format!("convert it to {wanted}")));
        }
    };
    Ok(with_same_bits(&tensor, port.tosa_dtype))
}

fn narrowed(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    let fits = |value: Scalar| match value {
        Scalar::Int(value) => dtype.holds(value),
        Scalar::Float(float) => value.cast(dtype).float().is_finite() == float.is_finite(),
    };
    match tensor.scalars().enumerate().find(|&(_, value)| !fits(value)) {
        Some((index, value)) => {
            bail!(Argument, "element {index} is {value}, which does not fit the graph's {dtype}")
        }
        None => Ok(tensor.cast(dtype)),
    }
}

fn with_same_bits(tensor: &Tensor, dtype: DType) -> Tensor {
    // A 4-bit element fills its byte according to its sign.
    match dtype.size() * 8 == dtype.bits() as usize && dtype.size() == tensor.dtype().size() {
        true => tensor.reinterpreted(dtype),
        false => tensor.cast(dtype),
    }
}
