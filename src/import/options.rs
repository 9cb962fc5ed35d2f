//! What the caller decides about an import.

use std::collections::BTreeMap;

use tosalize_dialects::nn::ChannelsLast;
use tosalize_dialects::tosa::Target;
use tosalize_dialects::{DType, Tensor};

use super::rule::CustomRules;

/// Tensors have the names that the records give them.
pub struct ImportOptions {
    pub dims: BTreeMap<String, usize>,
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// Those of the tensors that the graph will be run on. One without a name serves any input.
    pub sample_shapes: BTreeMap<String, Vec<usize>>,
    /// Which samples have their channels last, whatever the model has.
    pub samples: ChannelsLast,
    pub bind: BTreeMap<String, Tensor>,
    /// If it is empty, the model's own.
    pub outputs: Vec<String>,
    /// Whether one of `outputs` that the model goes on to quantize stands for those integers.
    pub follows_quantizers: bool,
    /// The tensors that become inputs, with the element types that the user gives them.
    pub input_nodes: Vec<(String, Option<DType>)>,
    pub kv_cache: Option<usize>,
    pub kv_cache_variables: bool,
    pub pad_outputs: bool,
    /// Whether the graph is going to the quantizer.
    pub is_quantized: bool,
    pub dynamic: bool,
    /// Whether the user wants open sizes, and they are not just kept for a look at the model.
    pub asks_for_dynamic: bool,
    /// Whether an open size for which the file has a default takes that.
    pub takes_default_sizes: bool,
    pub target: Target,
    pub custom_rules: CustomRules,
}
