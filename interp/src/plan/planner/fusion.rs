//! Decides which operators share a loop.
//!
//! Going backwards, a node joins the group of its readers if they are all in one. So a group has
//! one result, and nothing is computed twice. A member has a value for each element of the loops,
//! or, from a reduction of the last axis on, for each row. A group without reductions may start
//! with one convolution, product or pool.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Dim, Graph, Node, NodeId, Op, Value};

use super::elementwise::data_operands;
use super::operator::{is_lane, reducer, zero_points};
use crate::plan::symbolic_place::count;

/// Bounds a program's registers, and the time that optimizing it takes.
const MOST_MEMBERS: usize = 96;

#[derive(Clone, Copy, PartialEq)]
pub enum FusionRole {
    /// Elementwise in this many of its operands.
    Map(usize),
    Reshape,
    /// Reduces rows of this length.
    Reduce(Dim),
    Head,
    /// Has no place in a loop.
    Unfused,
}

/// What a member has one value for.
#[derive(Clone, Copy, PartialEq)]
pub enum Granularity {
    Element,
    /// One value for each row of this length.
    Row(Dim),
}

pub struct Member {
    pub node: NodeId,
    pub role: FusionRole,
    pub granularity: Granularity,
}

#[derive(Default)]
pub struct Group {
    /// The result first.
    pub members: Vec<Member>,
    pub columns: Option<Dim>,
    has_head: bool,
}

/// What a node's readers have asked of it.
#[derive(Clone, Copy, PartialEq)]
enum Request {
    None,
    /// All are in this group, and can compute it there.
    Join(usize, Granularity),
    /// One needs it in memory.
    Stored,
}

impl Group {
    /// Such a group computes nothing, and its members are views.
    pub fn only_reshapes(&self) -> bool {
        self.members.iter().all(|member| member.role == FusionRole::Reshape)
    }

    fn admits(&self, role: FusionRole, granularity: Granularity, reduced: Option<Dim>) -> bool {
        let fits = match (role, granularity) {
            (FusionRole::Map(_) | FusionRole::Reshape, Granularity::Element) => true,
            (FusionRole::Head, Granularity::Element) => !self.has_head && self.columns.is_none(),
            (
                FusionRole::Map(_) | FusionRole::Reshape | FusionRole::Reduce(_),
                Granularity::Row(length),
            ) => {
                let has_room =
                    !self.has_head && self.columns.is_none_or(|columns| columns == length);
                has_room && reduced == Some(length)
            }
            _ => false,
        };
        fits && self.members.len() < MOST_MEMBERS
    }

    fn add(&mut self, member: Member) {
        self.has_head |= member.role == FusionRole::Head;
        if let Granularity::Row(length) = member.granularity {
            self.columns = Some(length);
        }
        self.members.push(member);
    }
}

/// The groups of the live nodes that are not [`FusionRole::Unfused`], the last in the graph first.
/// The values in `stored` are needed in memory, as the outputs are.
pub fn groups(
    graph: &Graph,
    is_live: impl Fn(NodeId) -> bool,
    stored: impl Iterator<Item = Value>,
    fuse: bool,
) -> Vec<Group> {
    let roles: Vec<_> = graph.nodes().map(|(_, node)| role(graph, node)).collect();
    let reduced = reduced_lengths(graph, &roles);
    let (mut groups, mut requests) = (Vec::<Group>::new(), vec![Request::None; roles.len()]);
    for value in graph.outputs.iter().map(|port| port.value).chain(stored) {
        requests[value.node.index()] = Request::Stored;
    }
    for (id, node) in graph.nodes().rev().filter(|&(id, _)| is_live(id)) {
        let (role, reduced) = (roles[id.index()], reduced[id.index()]);
        let membership = match requests[id.index()] {
            _ if role == FusionRole::Unfused => None,
            Request::Join(group, granularity)
                if fuse && groups[group].admits(role, granularity, reduced) =>
            {
                Some((group, granularity))
            }
            _ => {
                groups.push(Group::default());
                Some((groups.len() - 1, reduced.map_or(Granularity::Element, Granularity::Row)))
            }
        };
        if let Some((group, granularity)) = membership {
            groups[group].add(Member { node: id, role, granularity });
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            let request = membership.and_then(|(group, granularity)| {
                Some(Request::Join(
                    group,
                    operand_granularity(graph, node, role, granularity, position)?,
                ))
            });
            let known = &mut requests[operand.node.index()];
            *known = request
                .filter(|request| [Request::None, *request].contains(known))
                .unwrap_or(Request::Stored);
        }
    }
    // Where the reduction stayed outside, what was to be a row is only an element.
    for group in &mut groups {
        let is_plain = |member: &Member| {
            member.granularity != Granularity::Element
                && !matches!(member.role, FusionRole::Reduce(_))
        };
        if group.members.iter().all(is_plain) {
            group.columns = None;
            group.members.iter_mut().for_each(|member| member.granularity = Granularity::Element);
        }
    }
    groups
}

/// The granularity that an operand would have in the group of its reader, if it can be in it.
fn operand_granularity(
    graph: &Graph,
    reader: &Node,
    role: FusionRole,
    granularity: Granularity,
    position: usize,
) -> Option<Granularity> {
    match (role, position) {
        (FusionRole::Reshape, 0) => Some(granularity),
        (FusionRole::Reduce(_), 0) => Some(Granularity::Element),
        (FusionRole::Map(operands), _) if position < operands => {
            let (operand, result) =
                (&graph.ty(reader.operands[position]).shape, &reader.results[0].shape);
            let shared = operand.iter().zip(result).take_while(|(a, b)| a == b).count();
            match granularity {
                _ if operand == result => Some(granularity),
                Granularity::Element if count(&operand[shared..]) == 1 => {
                    Some(Granularity::Row(count(&result[shared..])))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// For each node that has one value for each row of an earlier reduction, the length of the rows.
fn reduced_lengths(graph: &Graph, roles: &[FusionRole]) -> Vec<Option<Dim>> {
    let mut lengths: Vec<Option<Dim>> = Vec::with_capacity(roles.len());
    for (id, node) in graph.nodes() {
        let inherited = |operand: &Value| {
            lengths[operand.node.index()]
                .filter(|_| graph.ty(*operand).count() == node.results[0].count())
        };
        lengths.push(match roles[id.index()] {
            FusionRole::Reduce(length) => Some(length),
            FusionRole::Reshape => inherited(&node.operands[0]),
            FusionRole::Map(operands) => node.operands[..operands].iter().find_map(inherited),
            FusionRole::Head | FusionRole::Unfused => None,
        });
    }
    lengths
}

pub fn role(graph: &Graph, node: &Node) -> FusionRole {
    use Opcode::{
        AvgPool2d, Conv2d, Conv3d, DepthwiseConv2d, Identity, MatMul, MaxPool2d, Reshape,
    };
    let (Op::Tosa(op), [input, ..], [result]) = (&node.op, &node.operands[..], &node.results[..])
    else {
        return FusionRole::Unfused;
    };
    let input = graph.ty(*input);
    match op.code {
        _ if !is_lane(input.dtype) || !is_lane(result.dtype) || result.is_empty() => {
            FusionRole::Unfused
        }
        Reshape | Identity => FusionRole::Reshape,
        Conv2d | Conv3d | DepthwiseConv2d | MatMul if zero_points(graph, node).is_some() => {
            FusionRole::Head
        }
        AvgPool2d if zero_points(graph, node).is_some() => FusionRole::Head,
        MaxPool2d => FusionRole::Head,
        _ if reducer(op, input.dtype).is_some() && op.attr("axis").is_some() => {
            match count(&input.shape[op.axis() + 1..]) {
                Dim::ONE => FusionRole::Reduce(input.shape[op.axis()]),
                _ => FusionRole::Head,
            }
        }
        _ => data_operands(graph, node).map_or(FusionRole::Unfused, FusionRole::Map),
    }
}
