//! Series that come into being when they are first given a value.

use std::collections::BTreeMap;

/// Values by suffix and further label.
type Family = BTreeMap<(&'static str, String), f64>;

/// vLLM's buckets, for the histograms of which Weir reads more than the sum and the count.
fn bounds(name: &str) -> &'static [f64] {
    if name.ends_with(":time_to_first_token_seconds") {
        &[0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0]
    } else if name.ends_with("_tokens") {
        &[1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5]
    } else {
        &[]
    }
}

pub(super) struct Series {
    /// The labels that all have.
    labels: String,
    /// By name and type.
    families: BTreeMap<(&'static str, &'static str), Family>,
}

impl Series {
    pub(super) fn new(model: &str, rank_label: &str) -> Self {
        let model = model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = format!("model_name=\"{model}\",{rank_label}=\"0\"");
        Self { labels, families: BTreeMap::new() }
    }

    pub(super) fn set(&mut self, name: &'static str, value: f64) {
        self.set_by(name, "", value);
    }

    /// `label` is written whole, as in `mode="decode"`.
    pub(super) fn set_by(&mut self, name: &'static str, label: &str, value: f64) {
        *self.value(name, "gauge", "", label) = value;
    }

    pub(super) fn add(&mut self, name: &'static str, gain: f64) {
        self.add_by(name, "", gain);
    }

    pub(super) fn add_by(&mut self, name: &'static str, label: &str, gain: f64) {
        *self.value(name, "counter", "", label) += gain;
    }

    /// Adds `count` equal observations to a histogram.
    pub(super) fn observe(&mut self, name: &'static str, sum: f64, count: f64) {
        for bound in bounds(name) {
            let within = if sum <= bound * count { count } else { 0.0 };
            *self.value(name, "histogram", "_bucket", &format!(r#"le="{bound:?}""#)) += within;
        }
        *self.value(name, "histogram", "_bucket", r#"le="+Inf""#) += count;
        *self.value(name, "histogram", "_count", "") += count;
        *self.value(name, "histogram", "_sum", "") += sum;
    }

    pub(super) fn render(&self) -> String {
        let mut text = String::new();
        for ((name, kind), series) in &self.families {
            text += &format!("# TYPE {name} {kind}\n");
            for ((suffix, label), value) in series {
                let comma = if label.is_empty() { "" } else { "," };
                text += &format!("{name}{suffix}{{{}{comma}{label}}} {value}\n", self.labels);
            }
        }
        text
    }

    fn value(
        &mut self,
        name: &'static str,
        kind: &'static str,
        suffix: &'static str,
        label: &str,
    ) -> &mut f64 {
        let family = self.families.entry((name, kind)).or_default();
        family.entry((suffix, label.to_owned())).or_default()
    }
}
