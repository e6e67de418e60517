//! Finds the one fleet that is meant, among all that Prometheus knows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, bail, ensure};
use weir_sim::Engine;
use weir_sim::history::{Names, Series};

use super::period::Period;
use super::prometheus::{Prometheus, quote};

const MODEL: &str = "model_name";
const NAMESPACE: &str = "namespace";
/// Pods that differ in one of these are not replicas of each other.
const FLEET_LABELS: [&str; 4] = ["cluster", NAMESPACE, "kubernetes_namespace", MODEL];
/// One pod with two values of one of these is stored twice.
const SOURCE_LABELS: [&str; 3] = ["job", "service", "prometheus_replica"];
const MOST_LISTED: usize = 20;

/// The values that each label may have.
type Matchers = BTreeMap<String, Vec<String>>;

#[derive(clap::Args)]
#[group(id = "selection")]
pub(super) struct Options {
    /// The served model, if the history has several
    #[arg(long, value_name = "NAME", conflicts_with = "trace")]
    model: Option<String>,
    /// Its namespace, if the history has several
    #[arg(long, short, value_name = "NAME", conflicts_with = "trace")]
    namespace: Option<String>,
    /// Only series with this label. Repeat a label to take several of its values as one fleet
    #[arg(long, value_name = "NAME=VALUE", value_parser = label, conflicts_with = "trace")]
    label: Vec<(String, String)>,
}

fn label(text: &str) -> anyhow::Result<(String, String)> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let pair = text.split_once('=').filter(|(name, _)| is_name(name));
    let (name, value) = pair.context("write a label and its value, such as cluster=east")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(super) struct Fleet {
    pub names: &'static Names,
    pub matchers: Matchers,
}

impl Options {
    pub(super) fn find(
        &self,
        prometheus: &Prometheus,
        engine: Option<Engine>,
        period: Period,
    ) -> anyhow::Result<Fleet> {
        let engines =
            Names::ALL.iter().filter(|it| engine.is_none_or(|engine| it.engine == engine));
        let markers: Vec<_> = engines.flat_map(|names| names.replica_markers).collect();
        ensure!(!markers.is_empty(), "a history must be vLLM's or SGLang's; change --engine");
        let given = self.matchers();
        let series = prometheus.series(&selector(&markers, &given, None), period)?;
        let mut fleets = fleets(&series, &given);
        if fleets.len() > 1 {
            bail!("the history has several fleets; choose one:{}", list(&fleets));
        } else if let Some(fleet) = fleets.pop() {
            refuse_copies(&series)?;
            return Ok(fleet);
        }
        let any = Matchers::new();
        let others =
            self::fleets(&prometheus.series(&selector(&markers, &any, None), period)?, &any);
        ensure!(
            others.is_empty(),
            "no pod has these labels {period}; choose one:{}",
            list(&others)
        );
        bail!(
            "Prometheus has no {} {period}; see that it scrapes the engines' pods, or change \
             --since and --until",
            markers.iter().map(|name| **name).collect::<Vec<_>>().join(" or ")
        )
    }

    fn matchers(&self) -> Matchers {
        let named = [(MODEL, &self.model), (NAMESPACE, &self.namespace)].into_iter();
        let named = named.filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        let mut matchers = Matchers::new();
        for (name, value) in named.chain(self.label.iter().cloned()) {
            matchers.entry(name).or_default().push(value);
        }
        matchers
    }
}

fn fleets(series: &[Series], given: &Matchers) -> Vec<Fleet> {
    // A label that only some fleets have must be matched as empty in the others.
    let is_used = |label: &&str| series.iter().any(|series| !series.label(label).is_empty());
    let labels: Vec<&str> = FLEET_LABELS.into_iter().filter(is_used).collect();
    let fleet = |series: &Series| {
        let name = series.name();
        let engine = Names::ALL.iter().position(|it| it.replica_markers.contains(&&*name))?;
        let own = |label: &&str| ((*label).to_owned(), vec![series.label(label).to_owned()]);
        Some((engine, labels.iter().map(own).chain(given.clone()).collect::<Matchers>()))
    };
    let distinct: BTreeSet<_> = series.iter().filter_map(fleet).collect();
    (distinct.into_iter())
        .map(|(engine, matchers)| Fleet { names: &Names::ALL[engine], matchers })
        .collect()
}

fn refuse_copies(series: &[Series]) -> anyhow::Result<()> {
    for label in SOURCE_LABELS {
        let mut sources = BTreeMap::new();
        for series in series {
            let (pod, this) = (series.pod(), series.label(label));
            // Two jobs need not agree on the other label.
            let id = if pod[0].contains(':') { [pod[0], ""] } else { pod };
            let other = *sources.entry(id).or_insert(this);
            let [first, second] = [other, this].map(|value| flag(label, value));
            ensure!(other == this, "pods are stored twice; add {first} or {second}");
        }
    }
    Ok(())
}

fn list(fleets: &[Fleet]) -> String {
    let mixed = fleets.iter().any(|fleet| fleet.names.engine != fleets[0].names.engine);
    let line = |fleet: &Fleet| {
        let engine = format!("--engine {} ", fleet.names.engine.name());
        format!("\n  {}{}", if mixed { &engine } else { "" }, fleet.flags())
    };
    let lines: String = fleets.iter().take(MOST_LISTED).map(line).collect();
    match fleets.len().saturating_sub(MOST_LISTED) {
        0 => lines,
        more => format!("{lines}\n  and {more} more"),
    }
}

/// As it can be pasted into a shell.
fn flag(label: &str, value: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_./:@+".contains(it);
    let word = match value.chars().all(is_plain) && !value.is_empty() {
        true => value.to_owned(),
        false => format!("'{}'", quote(value).replace('\'', r"'\''")),
    };
    match label {
        MODEL => format!("--model {word}"),
        NAMESPACE => format!("--namespace {word}"),
        _ => format!("--label {label}={word}"),
    }
}

impl Fleet {
    /// vLLM's info metric, which has the size of the KV cache, has no model's name.
    pub(super) fn selector(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        selector(names, &self.matchers, Some(MODEL))
    }

    fn flags(&self) -> String {
        let each = self
            .matchers
            .iter()
            .flat_map(|(label, values)| values.iter().map(move |value| flag(label, value)));
        each.collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.flags().as_str() {
            "" => write!(f, "{}", self.names.engine),
            flags => write!(f, "{} ({flags})", self.names.engine),
        }
    }
}

/// Series that lack the label `optional` match too.
fn selector(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    matchers: &Matchers,
    optional: Option<&str>,
) -> String {
    let spellings = |name: &str| format!("{name}|{}", name.replace(':', "_"));
    let names: Vec<String> = names.into_iter().map(|name| spellings(name.as_ref())).collect();
    let mut selector = format!(r#"{{__name__=~"{}""#, names.join("|"));
    for (label, values) in matchers {
        let absent = (optional == Some(label)).then(String::new);
        let choices: Vec<String> = values.iter().map(|it| literal(it)).chain(absent).collect();
        // JSON's escapes are all PromQL's too.
        selector += &format!(",{label}=~{}", serde_json::Value::from(choices.join("|")));
    }
    selector + "}"
}

/// A regular expression that matches only this text.
fn literal(text: &str) -> String {
    let escape = |it: char| r"\.+*?()|[]{}^$".contains(it).then_some('\\').into_iter().chain([it]);
    text.chars().flat_map(escape).collect()
}
