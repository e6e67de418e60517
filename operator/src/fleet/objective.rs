//! What a Model's status says of its objective. docs/operations.md lists the reasons.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use weir_crds::{Objective, ObjectiveStatus, Reason};
use weir_policy::{Attainment, Verdict as Standing};

use super::conditions::{Facts, Verdict, normal, unknown, warning};
use super::outcomes::has_source;
use super::workload::Control;

/// `status.objective`, and the condition `ObjectiveMet`.
pub(super) fn report(
    objective: &Objective,
    attainment: Attainment,
    old: Option<&Condition>,
    facts: &Facts,
) -> (ObjectiveStatus, Verdict) {
    if !has_source(facts.view)
        .unwrap_or(old.is_none_or(|old| old.reason != Reason::NoSource.as_str()))
    {
        let message = match facts.view.is_model() {
            true => {
                "Nothing times this Model's requests: there is no gateway, and its sidecars report \
                 no histogram of the time to first token. Enable the chart's gateway."
            }
            false => {
                "Nothing times these requests: the engine has no histogram of the time to first \
                 token. Set spec.servedNames, and send them through the gateway."
            }
        };
        return (ObjectiveStatus::default(), unknown(Reason::NoSource, message));
    }
    let share = attainment.share.map(|share| percentage(share, objective.attainment.share()));
    let figures = format!(
        "{} of recent requests met the objective of {objective}.",
        share.as_deref().unwrap_or_default()
    );
    let missed = |reason, advice| warning(false, (reason, format!("{figures} {advice}")));
    let verdict = match attainment.verdict {
        Standing::TooFewRequests => {
            let (judged, needed) = (attainment.requests.floor(), attainment.requests_needed);
            let message = format!("It takes {needed} recent requests to tell; there are {judged}.");
            unknown(Reason::TooFewRequests, message)
        }
        Standing::Met => normal(true, Reason::Met, &figures),
        Standing::Missed if facts.proposal.control != Control::Scale => missed(
            Reason::Missed,
            "More replicas would have helped, but Weir does not set this workload's size.",
        ),
        Standing::Missed if facts.proposal.limit.is_some() => missed(
            Reason::Missed,
            "More replicas would have helped; ScalingLimited says what limits scaling.",
        ),
        Standing::Missed => missed(
            Reason::Missed,
            "More replicas would have helped, so the autoscaler is widening its margin.",
        ),
        Standing::MissedAtMaximum => missed(
            Reason::MissedAtMaximum,
            "More replicas would have helped, but the fleet was at its maximum: raise maxReplicas.",
        ),
        Standing::MissedAtAnySize => missed(
            Reason::MissedAtAnySize,
            "More replicas would not help: prompts are too long to be on time, requests found no \
             replica, or one stream alone is too slow. Loosen the objective, use faster replicas, \
             or raise minReplicas from 0.",
        ),
    };
    (ObjectiveStatus { attainment: share }, verdict)
}

/// Rounded down, so that a miss never reads as met.
fn percentage(share: f64, target: f64) -> String {
    let decimals = if target > 0.9995 { 4 } else { 2 };
    let scale = 10f64.powi(decimals);
    // 0.29 × 10,000 comes to just under 2,900.
    let percent = (share * 100.0 * scale + 1e-6).floor() / scale;
    format!("{percent:.0$}%", decimals as usize)
}
