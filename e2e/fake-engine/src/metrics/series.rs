//! Series that come into being when they are first given a value.

use std::collections::BTreeMap;

/// Values by suffix and further label.
type Family = BTreeMap<(&'static str, String), f64>;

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

    /// Adds `count` observations to a histogram of one bucket.
    pub(super) fn observe(&mut self, name: &'static str, sum: f64, count: f64) {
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
