//! The metrics that each engine is known to export, and those that it used to.

use weir_metrics::catalogue::sidecar;
use weir_metrics::exposition::{Exposition, MetricType};

use crate::Engine;
pub use crate::vllm::KEPT_BY_ROUTER;

/// One engine's metric names.
#[derive(Default)]
pub struct Dialect {
    /// The product, as its makers write it.
    pub title: &'static str,
    pub prefix: &'static str,
    pub metrics: Vec<Known>,
    pub retired: Vec<Retired>,
    /// The table leaves out enough that a name missing from it proves nothing.
    pub partial: bool,
    /// The beginnings of the families that the table leaves out.
    pub unlisted: &'static [&'static str],
}

pub struct Known {
    pub name: String,
    pub kind: MetricType,
    /// `None` where they follow the engine's settings.
    pub labels: Option<Vec<&'static str>>,
    pub presence: Presence,
    pub is_ratio: bool,
    pub needed_for_scaling: bool,
}

/// When a metric is in its engine's scrape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Always,
    OnFirstUse,
    OptIn,
    /// Never: another program exports it under the engine's prefix.
    Elsewhere(&'static str),
}

#[derive(Clone, Copy)]
pub struct Retired {
    pub name: &'static str,
    pub fate: Fate,
}

#[derive(Clone, Copy)]
pub enum Fate {
    /// The same quantity under another name.
    Renamed(&'static str),
    /// An expression gives the same quantity.
    Replaced(&'static str),
    Removed,
}

impl Retired {
    pub(crate) const fn renamed(name: &'static str, to: &'static str) -> Self {
        Self { name, fate: Fate::Renamed(to) }
    }

    pub(crate) const fn replaced(name: &'static str, by: &'static str) -> Self {
        Self { name, fate: Fate::Replaced(by) }
    }

    pub(crate) const fn removed(name: &'static str) -> Self {
        Self { name, fate: Fate::Removed }
    }
}

impl Known {
    /// Whether `series` is this metric or one of its parts.
    pub fn owns(&self, series: &str) -> bool {
        series.strip_prefix(&self.name).is_some_and(|rest| self.kind.suffixes().contains(&rest))
    }
}

impl Dialect {
    pub fn former_names(&self, current: &str) -> impl Iterator<Item = &'static str> {
        let renamed = move |old: &&Retired| matches!(old.fate, Fate::Renamed(to) if to == current);
        self.retired.iter().filter(renamed).map(|old| old.name)
    }
}

pub fn dialects() -> impl Iterator<Item = &'static Dialect> {
    Engine::ALL.into_iter().map(Engine::dialect)
}

/// The metric that a series belongs to, in the first dialect that has it.
pub fn known(series: &str) -> Option<(&'static Dialect, &'static Known)> {
    dialects().find_map(|dialect| Some((dialect, dialect.metrics.iter().find(|m| m.owns(series))?)))
}

/// Whether a family may be the sidecar's estimate, which says nothing of whose engine it is.
pub fn is_added_by_sidecar(family: &str, scrape: &Exposition<'_>) -> bool {
    sidecar::ADDED.iter().any(|spec| spec.name == family)
        && scrape.sum(sidecar::ESTIMATED.name) == Some(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engine_has_its_own_table_and_every_successor_is_in_it() {
        for engine in Engine::ALL {
            let dialect = engine.dialect();
            assert!(dialect.title.to_lowercase().replace('.', "").starts_with(engine.name()));
            for old in &dialect.retired {
                if let Fate::Renamed(new) = old.fate {
                    assert!(dialect.metrics.iter().any(|metric| metric.name == new), "{new}");
                }
            }
        }
    }
}
