//! Decides which operators share a loop.
//!
//! Going backwards, a node joins the group of its readers if they are all in one. So a group has one
//! result, and nothing is computed twice. A member has a value for each element of the loops, or,
//! from a reduction of the last axis on, for each row. A group without reductions may start with
//! one convolution, product or pool.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Dim, Graph, Node, NodeId, Op, Value};

use super::elementwise::{data_operands, is_lane};
use super::{products, windows};
use crate::plan::layout::count;

/// Bounds a program's registers, and the time that optimizing it takes.
const MOST_MEMBERS: usize = 96;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Elementwise in this many of its operands.
    Map(usize),
    Reshape,
    /// Reduces rows of this length.
    Reduce(Dim),
    Head,
    /// Has no place in a loop.
    Apart,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Element,
    /// One value for each row of this length.
    Row(Dim),
}

pub struct Member {
    pub node: NodeId,
    pub role: Role,
    pub scope: Scope,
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
enum Wish {
    None,
    Join(usize, Scope),
    Stored,
}

impl Group {
    fn admits(&self, role: Role, scope: Scope, reduced: Option<Dim>) -> bool {
        let fits = match (role, scope) {
            (Role::Map(_) | Role::Reshape, Scope::Element) => true,
            (Role::Head, Scope::Element) => !self.has_head && self.columns.is_none(),
            (Role::Map(_) | Role::Reshape | Role::Reduce(_), Scope::Row(length)) => {
                let has_room =
                    !self.has_head && self.columns.is_none_or(|columns| columns == length);
                has_room && reduced == Some(length)
            }
            _ => false,
        };
        fits && self.members.len() < MOST_MEMBERS
    }

    fn add(&mut self, member: Member) {
        self.has_head |= member.role == Role::Head;
        if let Scope::Row(length) = member.scope {
            self.columns = Some(length);
        }
        self.members.push(member);
    }
}

/// The groups of the live nodes that are not [`Role::Apart`], the last in the graph first.
pub fn groups(graph: &Graph, is_live: impl Fn(NodeId) -> bool, fuse: bool) -> Vec<Group> {
    let roles: Vec<_> = graph.nodes().map(|(_, node)| role(graph, node)).collect();
    let reduced = reduced_lengths(graph, &roles);
    let (mut groups, mut wishes) = (Vec::<Group>::new(), vec![Wish::None; roles.len()]);
    graph.outputs.iter().for_each(|port| wishes[port.value.node.index()] = Wish::Stored);
    for (id, node) in graph.nodes().rev().filter(|&(id, _)| is_live(id)) {
        let (role, reduced) = (roles[id.index()], reduced[id.index()]);
        let seat = match wishes[id.index()] {
            _ if role == Role::Apart => None,
            Wish::Join(group, scope) if fuse && groups[group].admits(role, scope, reduced) => {
                Some((group, scope))
            }
            _ => {
                groups.push(Group::default());
                Some((groups.len() - 1, reduced.map_or(Scope::Element, Scope::Row)))
            }
        };
        if let Some((group, scope)) = seat {
            groups[group].add(Member { node: id, role, scope });
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            let wish = seat.and_then(|(group, scope)| {
                Some(Wish::Join(group, operand_scope(graph, node, role, scope, position)?))
            });
            let known = &mut wishes[operand.node.index()];
            *known =
                wish.filter(|wish| [Wish::None, *wish].contains(known)).unwrap_or(Wish::Stored);
        }
    }
    // Where the reduction stayed outside, what was to be a row is only an element.
    for group in &mut groups {
        let is_plain = |member: &Member| {
            member.scope != Scope::Element && !matches!(member.role, Role::Reduce(_))
        };
        if group.members.iter().all(is_plain) {
            group.columns = None;
            group.members.iter_mut().for_each(|member| member.scope = Scope::Element);
        }
    }
    groups
}

/// The scope that an operand would have in the group of its reader, if it can be in it.
fn operand_scope(
    graph: &Graph,
    reader: &Node,
    role: Role,
    scope: Scope,
    position: usize,
) -> Option<Scope> {
    match (role, position) {
        (Role::Reshape, 0) => Some(scope),
        (Role::Reduce(_), 0) => Some(Scope::Element),
        (Role::Map(operands), _) if position < operands => {
            let (own, whole) =
                (&graph.ty(reader.operands[position]).shape, &reader.results[0].shape);
            let shared = own.iter().zip(whole).take_while(|(own, whole)| own == whole).count();
            match scope {
                _ if own == whole => Some(scope),
                Scope::Element if count(&own[shared..]) == 1 => {
                    Some(Scope::Row(count(&whole[shared..])))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// For each node that has one value for each row of an earlier reduction, the length of the rows.
fn reduced_lengths(graph: &Graph, roles: &[Role]) -> Vec<Option<Dim>> {
    let mut lengths: Vec<Option<Dim>> = Vec::with_capacity(roles.len());
    for (id, node) in graph.nodes() {
        let inherited = |operand: &Value| {
            lengths[operand.node.index()]
                .filter(|_| graph.ty(*operand).count() == node.results[0].count())
        };
        lengths.push(match roles[id.index()] {
            Role::Reduce(length) => Some(length),
            Role::Reshape => inherited(&node.operands[0]),
            Role::Map(operands) => node.operands[..operands].iter().find_map(inherited),
            Role::Head | Role::Apart => None,
        });
    }
    lengths
}

fn role(graph: &Graph, node: &Node) -> Role {
    use Opcode::{
        AvgPool2d, Conv2d, Conv3d, DepthwiseConv2d, Identity, MatMul, MaxPool2d, Reshape,
    };
    let (Op::Tosa(op), [input, ..], [result]) = (&node.op, &node.operands[..], &node.results[..])
    else {
        return Role::Apart;
    };
    let input = graph.ty(*input);
    match op.code {
        _ if !is_lane(input.dtype) || !is_lane(result.dtype) || result.is_empty() => Role::Apart,
        Reshape | Identity => Role::Reshape,
        Conv2d | Conv3d | DepthwiseConv2d | MatMul
            if products::zero_points(graph, node).is_some() =>
        {
            Role::Head
        }
        AvgPool2d if input.dtype != DType::I16 && products::zero_points(graph, node).is_some() => {
            Role::Head
        }
        MaxPool2d => Role::Head,
        _ if windows::reducer(op, input.dtype).is_some() && op.attr("axis").is_some() => {
            match count(&input.shape[op.axis() + 1..]) {
                Dim::ONE => Role::Reduce(input.shape[op.axis()]),
                _ => Role::Head,
            }
        }
        _ => data_operands(graph, node).map_or(Role::Apart, Role::Map),
    }
}
