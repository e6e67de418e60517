//! Works out which names prometheus-adapter's rules give to HPAs, and from which series.

use std::collections::{BTreeSet, HashMap, HashSet};

use regex::bytes::Regex;
use weir_engines::names::known;

use super::findings::{DocumentFindings, FindingLimit};
use super::{Checker, regex};
use crate::document::Document;
use crate::formats::{AdapterRule, Api, Naming};
use crate::names::{Verdict, engines_series, retired_series};
use crate::promql::Fragment;
use crate::report::{Code, Finding, Severity};
use crate::similar::closest;

/// How many rules that select by pattern are tried on every series. The chart's defaults are six.
const MOST_PATTERN_RULES: usize = 100;
/// How many given names a misspelt one is compared with.
const MOST_COMPARED: usize = 100;

/// How well a rule feeds a name. Of several rules, the last in this order counts.
#[derive(Clone)]
pub(super) enum RuleMatch {
    /// The series that the rule would need, and why the rule fails.
    Broken {
        series: String,
        fault: Box<Finding>,
        rule: String,
    },
    Unknown,
    Sound {
        /// The engine's metric whose values it passes on unscaled.
        unscaled: Option<&'static str>,
    },
}

impl RuleMatch {
    fn rank(&self) -> u8 {
        match self {
            Self::Broken { .. } => 0,
            Self::Unknown => 1,
            Self::Sound { .. } => 2,
        }
    }
}

#[derive(Default)]
pub(super) struct GivenNames<'a> {
    /// An entry for each name that an autoscaler asks for, with its supply in each API.
    wanted: HashMap<&'a str, [Option<RuleMatch>; 2]>,
    /// Names that rules give to one series each.
    literal: BTreeSet<String>,
    pub has_rules: bool,
}

impl<'a> GivenNames<'a> {
    pub(super) fn of(documents: &'a [Document], judge: &Checker<'_>) -> Self {
        let named = documents.iter().flat_map(|document| &document.contents.named);
        let wanted = named.filter(|it| matches!(it.naming, Naming::Adapter(_) | Naming::Aibrix));
        let wanted = wanted.map(|named| (&*named.name.text, [None, None]));
        let mut given = Self { wanted: wanted.collect(), ..Self::default() };
        if given.wanted.is_empty() {
            return given;
        }
        let retired: Vec<_> = retired_series().collect();
        let mut pattern_rules = 0;
        for document in documents {
            for rule in &document.contents.adapter_rules {
                given.has_rules = true;
                let Some(namer) = Namer::new(rule) else { continue };
                let mut offer = NameSource { document, rule, judge, query_fault: None };
                match selection(document, rule) {
                    Some(Selection::One(series)) => match namer.name(&series.text) {
                        Some(name) => {
                            given.add(&name, || offer.supply(&series.text), rule.api);
                            given.literal.insert(name);
                        }
                        // Only an `as` without variables can be a name that is asked for.
                        None => {
                            given.add(&rule.template, || offer.turned_away(&series.text), rule.api)
                        }
                    },
                    Some(Selection::Pattern(pattern)) if pattern_rules < MOST_PATTERN_RULES => {
                        pattern_rules += 1;
                        let Some(pattern) = regex(&format!("^(?:{pattern})$")) else { continue };
                        let listed = engines_series().iter().chain(&retired).map(String::as_str);
                        let all = judge.schema.names().chain(judge.defined.iter().copied());
                        for series in all.chain(listed).filter(|it| pattern.is_match(it.as_bytes()))
                        {
                            if let Some(name) = namer.name(series) {
                                given.add(&name, || offer.supply(series), rule.api);
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
        given
    }

    fn add(&mut self, name: &str, supply: impl FnOnce() -> RuleMatch, served: Option<Api>) {
        let Some(supplies) = self.wanted.get_mut(name) else { return };
        let new = supply();
        for (api, best) in [Api::Custom, Api::External].into_iter().zip(supplies) {
            if served.is_none_or(|own| own == api)
                && best.as_ref().is_none_or(|best| best.rank() < new.rank())
            {
                *best = Some(new.clone());
            }
        }
    }

    pub(super) fn supply(&self, api: Api, name: &str) -> Option<&RuleMatch> {
        self.wanted.get(name)?[api as usize].as_ref()
    }

    pub(super) fn closest(&self, name: &str) -> Option<&str> {
        let exact = self.literal.get(name).map(String::as_str);
        exact.or_else(|| closest(name, self.literal.iter().map(String::as_str).take(MOST_COMPARED)))
    }
}

/// One rule, as a source of names.
struct NameSource<'a, 'j> {
    document: &'a Document,
    rule: &'a AdapterRule,
    judge: &'a Checker<'j>,
    /// The first error in its queries, once that has been looked for.
    query_fault: Option<Option<Box<Finding>>>,
}

impl NameSource<'_, '_> {
    fn supply(&mut self, series: &str) -> RuleMatch {
        let queries = &self.document.contents.queries[self.rule.queries.clone()];
        let query_fault = self.query_fault.get_or_insert_with(|| {
            let mut sheet = DocumentFindings::new(self.document, FindingLimit::for_each_kind(1));
            queries.iter().for_each(|located| self.judge.query(&mut sheet, located));
            sheet.findings.into_iter().find(|it| it.severity == Severity::Error).map(Box::new)
        });
        let fault = match (self.judge.verdict(series), query_fault.clone()) {
            (_, Some(fault)) => fault,
            (Some(Verdict::Fault(fault)), None) => Box::new(fault.about(series)),
            (Some(Verdict::NotJudged(_)), None) => return RuleMatch::Unknown,
            (None, None) => return RuleMatch::Sound { unscaled: self.unscaled(series) },
        };
        self.broken(series, fault)
    }

    fn unscaled(&self, series: &str) -> Option<&'static str> {
        let metrics_query = self.document.contents.queries[self.rule.queries.clone()].get(1)?;
        let selector = metrics_query.query.only_selector()?;
        let name = if selector.is_rules_series { series } else { &selector.name.text };
        let (_, metric) = known(name)?;
        (selector.threshold == Some(AdapterRule::ANY_TARGET)).then_some(&metric.name)
    }

    /// For a rule that does not accept its only series.
    fn turned_away(&self, series: &str) -> RuleMatch {
        let message = format!("`name.matches` or a filter excludes its only series, `{series}`");
        // The adapter's default rules may serve an exported name.
        let fault = Finding::error(Code::InvalidQuery, message)
            .about(series)
            .only_a_warning_if(self.judge.exists(&self.rule.template));
        self.broken(series, Box::new(fault))
    }

    fn broken(&self, series: &str, fault: Box<Finding>) -> RuleMatch {
        let queries = &self.document.contents.queries[self.rule.queries.clone()];
        let source = &self.document.source;
        let line = queries.first().map_or(1, |located| source.line(located.span.start));
        RuleMatch::Broken {
            series: series.to_owned(),
            fault,
            rule: format!("{}:{line}", source.name),
        }
    }
}

enum Selection<'a> {
    One(&'a Fragment),
    Pattern(&'a str),
}

fn selection<'a>(document: &'a Document, rule: &AdapterRule) -> Option<Selection<'a>> {
    let query = &document.contents.queries[rule.queries.clone()].first()?.query;
    match &query.selectors[..] {
        _ if query.fault.is_some() => None,
        [] => Some(Selection::Pattern(".*")),
        [selector] if selector.is_pattern => Some(Selection::Pattern(&selector.name.text)),
        [selector] => Some(Selection::One(&selector.name)),
        _ => None,
    }
}

/// A rule's filters and its `name`, compiled.
struct Namer<'a> {
    filters: Vec<(Regex, bool)>,
    matches: Regex,
    template: &'a str,
}

impl<'a> Namer<'a> {
    fn new(rule: &'a AdapterRule) -> Option<Self> {
        const MOST_FILTERS: usize = 32;
        let matches = regex(rule.matches.as_ref().map_or(".*", |it| &it.text))?;
        let template = match (&*rule.template, matches.captures_len()) {
            _ if rule.filters.len() > MOST_FILTERS || rule.template.len() > 253 => return None,
            ("", 1) => "$0",
            ("", 2) => "$1",
            (template, _) => template,
        };
        let filters = rule.filters.iter().map(|(pattern, must)| Some((regex(pattern)?, *must)));
        Some(Self { filters: filters.collect::<Option<_>>()?, matches, template })
    }

    fn name(&self, series: &str) -> Option<String> {
        let series = series.as_bytes();
        let passes = |(filter, must): &(Regex, bool)| filter.is_match(series) == *must;
        let captures = self.matches.captures(series).filter(|_| self.filters.iter().all(passes))?;
        let mut name = Vec::new();
        captures.expand(self.template.as_bytes(), &mut name);
        String::from_utf8(name).ok()
    }
}

/// The rules, with their series, that are there for another version of the engine: a second rule
/// of the file gives the same name to the spelling that this version has.
pub(super) fn spare_rules<'a>(
    document: &'a Document,
    judge: &Checker<'_>,
) -> Vec<(&'a AdapterRule, &'a Fragment)> {
    let rules = document.contents.adapter_rules.iter();
    let rules = rules.filter_map(|rule| match selection(document, rule)? {
        Selection::One(series) => Some((rule, series)),
        Selection::Pattern(_) => None,
    });
    let (sound, absent): (Vec<_>, Vec<_>) = rules.partition(|(_, it)| judge.exists(&it.text));
    if sound.is_empty() || absent.is_empty() {
        return Vec::new();
    }
    let gives =
        |rule: &AdapterRule, series: &str| Some((rule.api, Namer::new(rule)?.name(series)?));
    let given: HashSet<_> = sound
        .into_iter()
        .filter_map(|(rule, series)| Some((gives(rule, &series.text)?, series.text.clone())))
        .collect();
    let if_respelt = |rule: &AdapterRule, series: &str| {
        let Verdict::Fault(fault) = judge.verdict(series)? else { return None };
        let spelling = fault.suggestion?;
        Some((gives(rule, series)?, spelling))
    };
    absent
        .into_iter()
        .filter(|(rule, series)| {
            if_respelt(rule, &series.text).is_some_and(|it| given.contains(&it))
        })
        .collect()
}

/// Finds a rule whose `name.matches` turns its only series away, as after half a rename.
pub(super) fn check_rule(sheet: &mut DocumentFindings<'_>, rule: &AdapterRule) {
    let document = sheet.document;
    if let (Some(Selection::One(series)), Some(matches)) =
        (selection(document, rule), &rule.matches)
        && regex(&matches.text).is_some_and(|pattern| !pattern.is_match(series.text.as_bytes()))
    {
        let message =
            format!("`name.matches` does not match `{}`, so the rule gives no metric", series.text);
        let place = &document.contents.queries[rule.queries.start].place;
        let finding = Finding::warning(Code::InvalidQuery, message).about(&series.text);
        sheet.find(finding, &matches.span, Some(place));
    }
}
