//! Judges the metrics that autoscalers ask for by name alone.

use weir_metrics::exposition::MetricType;

use super::Checker;
use super::adapter::{GivenNames, RuleMatch};
use super::findings::DocumentFindings;
use super::misuse::percent_on_ratio;
use crate::formats::{Api, Named, Naming};
use crate::names::{Verdict, is_an_engines, is_name_character};
use crate::report::{Code, Finding};

const STALE: [Code; 3] = [Code::RenamedMetric, Code::RemovedMetric, Code::MissingMetric];
const AIBRIX_PREFIX: &str = "vllm:";
/// What prometheus-adapter's default rules take off the name of a counter.
const COUNTER_SUFFIXES: [&str; 3] = ["", "_total", "_seconds_total"];
/// A collector, or a scaler that scrapes, knows a histogram by the name of its family.
const FAMILY_SUFFIXES: [&str; 3] = ["", "_total", "_bucket"];
const NO_RULE: &str = "named by an adapter or a collector whose rule for it is not among the files";

impl Checker<'_> {
    pub(super) fn named(
        &self,
        sheet: &mut DocumentFindings<'_>,
        named: &Named,
        given: &GivenNames<'_>,
    ) {
        let name = &*named.name.text;
        let verdict = match named.naming {
            Naming::Series => self.exact(sheet, named, ""),
            Naming::Typed(kind) => {
                self.exact(sheet, named, "").or_else(|| self.retyped(name, kind))
            }
            Naming::Histogram => self.exact(sheet, named, "_bucket"),
            Naming::Relayed => self.passed_on(sheet, named),
            // With its HPA strategy, AIBrix asks an adapter for the name.
            Naming::Aibrix
                if matches!(given.supply(Api::Custom, name), Some(RuleMatch::Sound { .. })) =>
            {
                self.through_adapter(sheet, named, Api::Custom, given)
            }
            Naming::Aibrix => self.aibrix(sheet, named),
            Naming::Adapter(api) => self.through_adapter(sheet, named, api, given),
        };
        match verdict {
            Some(Verdict::Fault(finding)) => {
                sheet.find(*finding, &named.name.span, Some(&named.place))
            }
            Some(Verdict::NotJudged(reason)) => {
                let mut subject = named.name.clone();
                subject.text = format!("{name} in {}", named.place);
                sheet.pass_over(&subject, &reason);
            }
            None => {}
        }
    }

    /// The name, with `suffix`, is that of a series.
    fn exact(
        &self,
        sheet: &mut DocumentFindings<'_>,
        named: &Named,
        suffix: &str,
    ) -> Option<Verdict> {
        let name = &named.name;
        let series = format!("{}{suffix}", name.text);
        let verdict = self.verdict(&series);
        sheet.metrics.insert(series);
        let Some(Verdict::Fault(mut finding)) = verdict else {
            return verdict.or_else(|| over_one(&name.text, named));
        };
        let stem = finding.suggestion.as_ref().and_then(|it| it.strip_suffix(suffix));
        finding.suggestion = stem.map(String::from).or(finding.suggestion);
        if finding.code == Code::RenamedMetric {
            finding.renames = sheet.renames(&name.text, [&name.span]);
        }
        Some(finding.about(&name.text).into())
    }

    /// Only a warning: a collector may change the type on the way.
    fn retyped(&self, name: &str, asked: MetricType) -> Option<Verdict> {
        let kind = self.schema.series(name)?.kind;
        let message = format!("`{name}` is asked for as a {asked}, and is a {kind}");
        let finding = Finding::warning(Code::WrongType, message).about(name);
        (kind != asked && [MetricType::Gauge, MetricType::Counter].contains(&kind))
            .then(|| finding.into())
    }

    fn through_adapter(
        &self,
        sheet: &mut DocumentFindings<'_>,
        named: &Named,
        api: Api,
        given: &GivenNames<'_>,
    ) -> Option<Verdict> {
        let name = &*named.name.text;
        match given.supply(api, name) {
            Some(RuleMatch::Sound { unscaled }) => over_one((*unscaled)?, named),
            Some(RuleMatch::Unknown) => Some(Verdict::NotJudged(
                "made by an adapter from a series that is not judged".into(),
            )),
            Some(RuleMatch::Broken { series, fault, rule }) => {
                let message = format!(
                    "`{name}` comes from the adapter rule at {rule}, where {}",
                    fault.message
                );
                let finding = Finding {
                    severity: fault.severity,
                    metric: fault.metric.clone(),
                    // Where the rule keeps the series's name, the autoscaler must change with it.
                    suggestion: fault.suggestion.clone().filter(|_| series == name),
                    ..Finding::error(fault.code, message)
                };
                Some(finding.into())
            }
            None => match (self.passed_on(sheet, named), given.closest(name)) {
                (Some(Verdict::Fault(finding)), _) => Some(Verdict::Fault(finding)),
                (_, Some(other)) => Some(not_given(name, other).into()),
                (None, None) if given.has_rules => Some(Verdict::NotJudged(NO_RULE.into())),
                (verdict, None) => verdict,
            },
        }
    }

    /// Something unseen stands between the series and the name. It most often changes nothing, so
    /// an engine's former name is an error; but it may, so an unknown one is not.
    fn passed_on(&self, sheet: &mut DocumentFindings<'_>, named: &Named) -> Option<Verdict> {
        let name = &*named.name.text;
        let dropped =
            if named.naming == Naming::Relayed { FAMILY_SUFFIXES } else { COUNTER_SUFFIXES };
        if let Some(series) = self.with_suffix(name, dropped) {
            sheet.metrics.insert(series);
            return over_one(name, named);
        }
        let not_judged = Some(Verdict::NotJudged(NO_RULE.into()));
        let is_name = name.chars().all(is_name_character);
        let (true, Some(Verdict::Fault(mut finding))) =
            (is_name && is_an_engines(name), self.verdict(name))
        else {
            return not_judged;
        };
        let is_as_exported = self.schema.speaks_for(name);
        let is_stale = STALE.contains(&finding.code);
        if !is_stale && !is_as_exported {
            return not_judged;
        }
        let is_counter = finding.suggestion.as_ref().is_some_and(|it| it.ends_with("_total"));
        if finding.code == Code::RenamedMetric && !is_counter {
            finding.renames = sheet.renames(name, [&named.name.span]);
        }
        if is_as_exported {
            sheet.metrics.insert(name.to_owned());
        }
        Some(finding.about(name).only_a_warning_if(!(is_stale && is_as_exported)).into())
    }

    fn with_suffix(&self, name: &str, suffixes: [&str; 3]) -> Option<String> {
        suffixes.iter().map(|suffix| format!("{name}{suffix}")).find(|series| self.exists(series))
    }

    /// AIBrix looks its names up in a table of its own, so only a former name is a fault.
    fn aibrix(&self, sheet: &mut DocumentFindings<'_>, named: &Named) -> Option<Verdict> {
        let name = &*named.name.text;
        let series = format!("{AIBRIX_PREFIX}{name}");
        if let Some(found) =
            [name, &series].iter().find_map(|it| self.with_suffix(it, FAMILY_SUFFIXES))
        {
            sheet.metrics.insert(found);
            return over_one(&series, named);
        }
        match self.verdict(&series)? {
            Verdict::Fault(mut finding) if STALE.contains(&finding.code) => {
                let bare =
                    finding.suggestion.as_ref().and_then(|it| it.strip_prefix(AIBRIX_PREFIX));
                finding.suggestion = bare.map(String::from);
                let finding = finding.about(&series);
                sheet.metrics.insert(series);
                Some(finding.into())
            }
            _ => Some(Verdict::NotJudged("named by AIBrix, and not as vLLM names it".into())),
        }
    }
}

fn over_one(series: &str, named: &Named) -> Option<Verdict> {
    percent_on_ratio(series, named.threshold).map(|finding| finding.about(series).into())
}

/// Only a warning: another adapter may serve the name.
fn not_given(name: &str, closest: &str) -> Finding {
    if name == closest {
        let message = format!(
            "the adapter rule that gives `{name}` is of the other kind: custom rules serve Pods \
             and Object metrics, and external rules External ones"
        );
        return Finding::warning(Code::UnknownMetric, message).about(name);
    }
    let message = format!("no adapter rule gives `{name}`; the closest is `{closest}`");
    Finding::warning(Code::UnknownMetric, message).about(name).suggesting(closest)
}
