//! What the user should know of the choices that were made.

use tosalize_dialects::{Note, Op};

use crate::accuracy::origin;
use crate::calibration::Statistics;
use crate::emit::Choices;
use crate::sites::Role;
use crate::{Request, Width};

const UNEVEN: &str = "an input has one scale, which is too coarse for much of its last axis, so \
    bring its features to one size before the model";
const NARROW: &str = "the target cannot multiply these in 16 bits, so an operand has 8";
const SATURATED: &str = "what a mask makes vast and negative saturates in the output of";

/// `statistics` are by site.
pub fn of(choices: &Choices, statistics: &[Statistics], request: &Request) -> Vec<Note> {
    let (graph, sites, mut notes) = (choices.graph, choices.sites, vec![]);
    for (index, (site, statistics)) in sites.all.iter().zip(statistics).enumerate() {
        let (value, encoding) = (site.values[0], choices.encoding(index));
        let message = match site.role {
            Role::Stored(_) if graph.producer(value).op == Op::Input => {
                // Under 20 dB, which is a deviation of three steps.
                let is_coarse = |variance: f64| {
                    variance > 0.0 && variance.sqrt() < 3.0 * f64::from(encoding.scale)
                };
                let channels = statistics.channels();
                let coarse = channels.iter().filter(|channel| is_coarse(channel.variance)).count();
                (4 * coarse > channels.len()).then_some(UNEVEN)
            }
            Role::Output => statistics.was_masked.then_some(SATURATED),
            _ => None,
        };
        notes.extend(
            message.map(|message| Note { origin: origin(graph, value), message: message.into() }),
        );
    }
    for product in sites.products.iter().filter(|_| request.width == Width::Wide) {
        if product
            .edges
            .iter()
            .any(|edge| sites.all[sites.operands[edge]].width == Some(Width::Narrow))
        {
            notes.push(Note {
                origin: graph.node(product.node).origin.clone(),
                message: NARROW.into(),
            });
        }
    }
    notes
}
