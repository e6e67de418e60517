//! The Events for changes of a workload's count. They tell what the API server has, so a change
//! that it refuses makes none.

use weir_crds::{PAUSED_REPLICAS_ANNOTATION, Scale};

use super::View;
use crate::text::counted;
use crate::writes::EventNote;

#[derive(Default)]
pub(super) struct CountEvents {
    /// Decided, and not yet in the count.
    pending: Option<Scale>,
    /// The count in the last round.
    seen: Option<u32>,
    /// The count that we last tried to write.
    pub(super) requested: Option<u32>,
}

impl CountEvents {
    pub(super) fn decide(&mut self, scale: &Scale) {
        let from = self.pending.take().map_or(scale.from, |earlier| earlier.from);
        self.pending = (from != scale.to).then(|| Scale { from, ..scale.clone() });
    }

    /// Once `size`, which is the count without replacements, has followed the decision.
    pub(super) fn scaled(&mut self, size: u32) -> Option<EventNote> {
        let size = size as i32;
        let has_followed =
            |it: &mut Scale| if it.to > it.from { size >= it.to } else { size <= it.to };
        let Scale { from, to, reason, .. } = self.pending.take_if(has_followed)?;
        let note = format!("Scaled from {from} to {}. {reason}", counted(to as u32, "replica"));
        let reason = if to > from { "ScaledUp" } else { "ScaledDown" };
        Some(EventNote { warning: false, reason: reason.to_owned(), note })
    }

    /// When someone else has changed the count, which we are about to put back to `wanted`.
    pub(super) fn overridden(&mut self, view: &View, count: u32, wanted: u32) -> Option<EventNote> {
        let before = self.seen.replace(count)?;
        (count != before && count != wanted && Some(count) != self.requested).then(|| {
            let note = format!(
                "The workload was scaled to {count} by someone else, and Weir sets it to {wanted}. \
                 Change the {}'s spec, or hold a size with the annotation \
                 {PAUSED_REPLICAS_ANNOTATION}.",
                view.subject.kind()
            );
            EventNote { warning: true, reason: "ScaleReverted".to_owned(), note }
        })
    }
}
