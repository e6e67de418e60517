//! Finds the name that a misspelt one was meant to be.

use std::cell::OnceCell;

use crate::names::engines_series;
use crate::schema::Schema;

/// How many names on each side, in each order, a name is compared with.
const NEIGHBOURS: usize = 16;
const LONGEST_NAME: usize = 200;

/// The names of a schema and of every engine, sorted from their first letter and from their last.
///
/// A slip leaves one end of a name whole, so the right name is a neighbour in one of the orders,
/// and a search costs about the same however many names there are.
pub(crate) struct Similar<'a> {
    schema: &'a Schema,
    orders: OnceCell<[Vec<&'a str>; 2]>,
}

impl<'a> Similar<'a> {
    pub(crate) fn to(schema: &'a Schema) -> Self {
        Self { schema, orders: OnceCell::new() }
    }

    pub(crate) fn closest(&self, name: &str, is_candidate: impl Fn(&str) -> bool) -> Option<&str> {
        let from_end = |a: &str, b: &str| a.bytes().rev().cmp(b.bytes().rev());
        let [forwards, backwards] = self.orders.get_or_init(|| {
            let known = engines_series().iter().map(String::as_str);
            let mut forwards: Vec<_> = self.schema.names().chain(known).collect();
            forwards.sort_unstable();
            forwards.dedup();
            let mut backwards = forwards.clone();
            backwards.sort_unstable_by(|a, b| from_end(a, b));
            [forwards, backwards]
        });
        let places = [
            (forwards, forwards.partition_point(|other| *other < name)),
            (backwards, backwards.partition_point(|other| from_end(other, name).is_lt())),
        ];
        let neighbours = places.into_iter().flat_map(|(names, place)| {
            &names[place.saturating_sub(NEIGHBOURS)..names.len().min(place + NEIGHBOURS)]
        });
        let mut candidates: Vec<_> = neighbours.copied().filter(|it| is_candidate(it)).collect();
        // Of two that are as close, one that is exported is the better.
        candidates.sort_by_cached_key(|other| (self.schema.series(other).is_none(), *other));
        candidates.dedup();
        closest(name, candidates.into_iter())
    }
}

/// The candidate that a few edits turn `name` into; the first of equals.
pub(crate) fn closest<'a>(
    name: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let most_edits = (name.len() / 4).max(2);
    let near = candidates.filter(|other| {
        name.len() <= LONGEST_NAME && other.len().abs_diff(name.len()) <= most_edits
    });
    let scored = near.map(|other| (strsim::osa_distance(name, other), other));
    scored
        .filter(|&(edits, _)| edits <= most_edits)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, other)| other)
}

/// `node_load1` and `node_load5` are one edit apart, and both are real.
pub(crate) fn is_slip(name: &str, other: &str) -> bool {
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    name.len() <= LONGEST_NAME && strsim::osa_distance(&letters(name), &letters(other)) == 1
}
