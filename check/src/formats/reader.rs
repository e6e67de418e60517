//! Collects what the formats find, with its place in the file.

use std::ops::Range;

use super::{Contents, Located, Named, Naming};
use crate::budget::Budget;
use crate::promql::{Fragment, Query, Setting};
use crate::report::{Code, Finding, printable};
use crate::tree::{Layer, Node, Scalar, SyntaxError};

/// Collects from one document: a file, or a string inside another document.
pub(super) struct Reader<'a> {
    pub contents: &'a mut Contents,
    pub layer: &'a Layer<'a>,
    pub budget: &'a mut Budget,
}

impl Reader<'_> {
    pub(super) fn is_full(&self) -> bool {
        self.contents.size() > self.budget.max_names.saturating_sub(self.budget.names)
    }

    /// Marks all that `read` finds as what an autoscaler depends on.
    pub(super) fn scaling<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let Contents { queries, named, unseen, .. } = &*self.contents;
        let before = (queries.len(), named.len(), unseen.len());
        let outcome = read(self);
        let Contents { queries, named, unseen, scaled_on, .. } = &mut *self.contents;
        let selectors = queries[before.0..].iter().flat_map(|located| &located.query.selectors);
        let found = (selectors.map(|selector| &selector.name))
            .chain(named[before.1..].iter().map(|named| &named.name))
            .chain(unseen[before.2..].iter().map(|(subject, _)| subject));
        scaled_on.extend(found.map(|fragment| fragment.span.start));
        outcome
    }

    pub(super) fn query(
        &mut self,
        node: &Node<'_>,
        place: &str,
        setting: Setting,
    ) -> Option<&mut Located> {
        let scalar = node.scalar()?;
        self.query_within(scalar, 0..scalar.text.len(), place, setting)
    }

    /// Reads the query that is the `part` of a scalar, unless the budget is spent.
    pub(super) fn query_within(
        &mut self,
        scalar: &Scalar<'_>,
        part: Range<usize>,
        place: &str,
        setting: Setting,
    ) -> Option<&mut Located> {
        if self.is_full() {
            return None;
        }
        let layer = self.layer.enter(scalar);
        let text = &scalar.text[part.clone()];
        let in_file =
            |span: &Range<usize>| layer.in_file(&(part.start + span.start..part.start + span.end));
        let mut query = Query::parse(text, setting);
        query.relocate(in_file);
        if query.is_logql {
            self.unseen(scalar, place.to_owned(), "LogQL");
        }
        let names = query.selectors.iter().map(|selector| 1 + selector.labels.len());
        self.contents.names_in_queries += names.sum::<usize>();
        Some(self.contents.queries.push_mut(Located {
            query,
            place: place.to_owned(),
            span: in_file(&(text.len() - text.trim_start().len()..text.trim_end().len())),
            copies: Vec::new(),
            is_prometheus: setting.is_prometheus,
            needs_one_series: false,
            is_unsafe_to_fix: false,
        }))
    }

    /// Reads the metric names that are `parts` of a scalar.
    pub(super) fn names_within(
        &mut self,
        scalar: &Scalar<'_>,
        parts: impl IntoIterator<Item = (Range<usize>, Naming)>,
        place: &str,
        threshold: Option<f64>,
    ) {
        let layer = self.layer.enter(scalar);
        self.contents.is_relevant = true;
        for (part, naming) in parts {
            if self.is_full() {
                return;
            }
            let name =
                Fragment { text: scalar.text[part.clone()].to_owned(), span: layer.in_file(&part) };
            self.contents.named.push(Named { name, place: place.to_owned(), naming, threshold });
        }
    }

    /// A scalar's text, and where it is written with its quotes.
    pub(super) fn written(&self, scalar: &Scalar<'_>) -> Fragment {
        Fragment { text: scalar.text.to_string(), span: self.layer.in_file(&scalar.span) }
    }

    pub(super) fn unseen(&mut self, scalar: &Scalar<'_>, subject: String, reason: &'static str) {
        let span = self.layer.in_file(&scalar.span);
        self.contents.unseen.push((Fragment { text: subject, span }, reason));
    }

    /// Lists what an autoscaler scales on as not judged.
    pub(super) fn unjudged(&mut self, what: &Scalar<'_>, place: &str, reason: &'static str) {
        self.contents.is_relevant = true;
        self.unseen(what, format!("{} in {place}", printable(&what.text, 120)), reason);
    }

    pub(super) fn unreadable(&mut self, what: &str, error: SyntaxError) {
        let finding =
            Finding::error(Code::Unreadable, format!("cannot read {what}: {}", error.message));
        self.contents.unreadable.push((finding, self.layer.in_file(&(error.offset..error.offset))));
    }
}
