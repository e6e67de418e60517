//! The numbers in one scrape, whether they came as text or from a simulator.

use std::collections::BTreeMap;

use weir_metrics::exposition::{Exposition, Sample};

/// A label, and the value that it must have.
type Filter = Option<(&'static str, &'static str)>;

/// Series are asked for by their whole names, such as `latency_seconds_sum`. An answer is `None`
/// or a finite number from 0 up. The defaults suit a pod that runs one engine on one rank.
pub trait Scrape {
    /// The sum over the series of one name.
    fn total(&self, name: &'static str) -> Option<f64>;

    /// The sum over those of them whose `label` has this value.
    fn total_where(
        &self,
        _name: &'static str,
        _label: &'static str,
        _value: &'static str,
    ) -> Option<f64> {
        None
    }

    /// The sum of the numbers that an info metric carries in `label`, if each series has one.
    fn label_total(&self, _name: &'static str, _label: &'static str) -> Option<f64> {
        None
    }

    /// The mean over data-parallel engines; `None` unless each is from 0 to 1.
    fn fraction(&self, name: &'static str) -> Option<f64> {
        self.total(name).filter(|fraction| *fraction <= 1.0)
    }

    /// How many series have this name.
    fn series(&self, name: &'static str) -> usize {
        self.total(name).map_or(0, |_| 1)
    }

    /// A sum in which series that differ only in the labels `copies` count once, at their largest.
    fn total_over_ranks(
        &self,
        name: &'static str,
        filter: Filter,
        _copies: &[&str],
    ) -> Option<f64> {
        match filter {
            Some((label, value)) => self.total_where(name, label, value),
            None => self.total(name),
        }
    }
}

impl Scrape for Exposition<'_> {
    fn total(&self, name: &'static str) -> Option<f64> {
        sum(self.samples(name).map(|sample| sample.value))
    }

    fn total_where(
        &self,
        name: &'static str,
        label: &'static str,
        value: &'static str,
    ) -> Option<f64> {
        let samples = self.samples(name).filter(|sample| passes(sample, Some((label, value))));
        sum(samples.map(|sample| sample.value))
    }

    fn label_total(&self, name: &'static str, label: &'static str) -> Option<f64> {
        let number = |sample: &Sample<'_>| sample.label(label)?.parse().ok();
        sum(self.samples(name).map(|sample| number(sample).unwrap_or(f64::NAN)))
    }

    fn fraction(&self, name: &'static str) -> Option<f64> {
        let are_fractions = self.samples(name).all(|sample| (0.0..=1.0).contains(&sample.value));
        Some(self.total(name).filter(|_| are_fractions)? / self.series(name) as f64)
    }

    fn series(&self, name: &'static str) -> usize {
        self.samples(name).count()
    }

    fn total_over_ranks(&self, name: &'static str, filter: Filter, copies: &[&str]) -> Option<f64> {
        let mut originals = BTreeMap::new();
        for sample in self.samples(name).filter(|sample| passes(sample, filter)) {
            let labels = sample.labels.iter().filter(|(label, _)| !copies.contains(&&**label));
            let largest = originals.entry(labels.collect::<Vec<_>>()).or_insert(sample.value);
            *largest = sample.value.max(*largest);
        }
        sum(originals.into_values())
    }
}

fn passes(sample: &Sample<'_>, filter: Filter) -> bool {
    filter.is_none_or(|(label, value)| sample.label(label) == Some(value))
}

/// No count is anywhere near the limit, and products of such numbers stay finite.
fn sum(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|a, b| a + b).filter(|sum| (0.0..1e18).contains(sum))
}
