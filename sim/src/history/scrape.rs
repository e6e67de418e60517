//! Puts stored series back together as the scrapes that they came from.

use std::collections::BTreeMap;

use weir_engines::Scrape;

pub type Labels = BTreeMap<String, String>;

/// Raw samples, as a range selector returns them.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// With the name, as `__name__`.
    pub labels: Labels,
    /// Unix seconds, and the value then.
    pub samples: Vec<(f64, f64)>,
}

impl Series {
    /// Its name as the engine wrote it. Some collectors store the colon as an underscore.
    pub fn name(&self) -> String {
        let name = self.label("__name__");
        if name.contains(':') { name.to_owned() } else { name.replacen('_', ":", 1) }
    }

    /// Empty if it is absent, as in PromQL.
    pub fn label(&self, label: &str) -> &str {
        self.labels.get(label).map_or("", String::as_str)
    }

    /// Either label alone may be missing, or be shared by the pods of a node.
    pub fn pod(&self) -> [&str; 2] {
        ["instance", "pod"].map(|label| self.label(label))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub time: f64,
    /// Today's name.
    pub name: &'static str,
    /// It was stored under an older one.
    pub is_former: bool,
    pub series: &'a Series,
    pub value: f64,
}

/// One pod's samples of one instant.
pub(super) struct StoredScrape<'a>(pub &'a [Sample<'a>]);

impl StoredScrape<'_> {
    /// While a name is deprecated, an engine exports the same numbers under both.
    fn named(&self, name: &'static str) -> impl Iterator<Item = &Sample<'_>> {
        let all = self.0.iter().filter(move |sample| sample.name == name);
        let only_former = all.clone().all(|sample| sample.is_former);
        all.filter(move |sample| sample.is_former == only_former)
    }
}

impl Scrape for StoredScrape<'_> {
    fn total(&self, name: &'static str) -> Option<f64> {
        sum(self.named(name).map(|sample| sample.value))
    }

    fn total_where(&self, name: &'static str, by: &'static str, is: &'static str) -> Option<f64> {
        sum(self.named(name).filter(|it| it.series.label(by) == is).map(|it| it.value))
    }

    fn label_total(&self, name: &'static str, label: &'static str) -> Option<f64> {
        sum(self.named(name).map(|it| it.series.label(label).parse().unwrap_or(f64::NAN)))
    }

    fn fraction(&self, name: &'static str) -> Option<f64> {
        Some(self.total(name)? / self.series(name) as f64).filter(|mean| *mean <= 1.0)
    }

    fn series(&self, name: &'static str) -> usize {
        self.named(name).count()
    }

    fn total_over_ranks(
        &self,
        name: &'static str,
        filter: Option<(&'static str, &'static str)>,
        copies: &[&str],
    ) -> Option<f64> {
        let mut largest: BTreeMap<Vec<_>, f64> = BTreeMap::new();
        for Sample { series, value, .. } in self.named(name) {
            if filter.is_none_or(|(label, wanted)| series.label(label) == wanted) {
                let own = series.labels.iter().filter(|(label, _)| !copies.contains(&&***label));
                let kept = largest.entry(own.collect()).or_insert(*value);
                *kept = kept.max(*value);
            }
        }
        sum(largest.into_values())
    }
}

fn sum(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|a, b| a + b).filter(|sum| (0.0..1e18).contains(sum))
}
