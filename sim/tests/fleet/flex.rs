//! Flex work uses the margin that the others need, and is not left waiting.

use weir_sim::{Outcome, Request, Scenario, Sender, Tier, Trace};

use crate::traffic::*;

const HOUR: f64 = 3600.0;

fn mixed(others: &[Request], flex: &[Request]) -> Trace {
    let sent = |tier| move |request: &Request| (*request, Sender { tenant: 0, tier });
    let requests = others.iter().map(sent(Tier::Default)).chain(flex.iter().map(sent(Tier::Flex)));
    Trace::with_senders(requests.collect()).unwrap()
}

fn run(trace: &Trace, service_tiers: bool) -> Outcome {
    weir(trace, &with_objective(Scenario { service_tiers, ..Scenario::default() }, |_| ()))
}

fn flex_attainment(outcome: &Outcome) -> f64 {
    outcome.flex.as_ref().unwrap().attainment
}

#[test]
fn bursts_cost_less_as_flex_and_both_tiers_are_served_in_time() {
    let others = poisson(DOCUMENTS, 8.0 * HOUR, |_| 3.0);
    let bursts =
        poisson(DOCUMENTS, 8.0 * HOUR, |time| if time % 900.0 < 120.0 { 6.0 } else { 0.3 });
    let trace = mixed(others.requests(), bursts.requests());
    let (with, without) = (run(&trace, true), run(&trace, false));
    let context = format!("{} against {}; {:?}", figures(&with), figures(&without), with.flex);
    assert!(with.mean_replicas < 0.85 * without.mean_replicas, "{context}");
    assert!(with.attainment >= 0.99 && flex_attainment(&with) >= 0.99, "{context}");
}

#[test]
fn flex_work_alone_gets_its_average_and_little_more() {
    let outcome = run(&mixed(&[], poisson(DOCUMENTS, 4.0 * HOUR, |_| 6.0).requests()), true);
    let context = format!("{}; {:?}", figures(&outcome), outcome.flex);
    assert!(outcome.mean_replicas < 7.5 && flex_attainment(&outcome) >= 0.99, "{context}");
    let reasons = outcome.changes.iter().filter_map(|change| change.reason.as_deref());
    assert!(reasons.into_iter().any(|reason| reason.contains("Flex work averages")), "{context}");
}

#[test]
fn a_batch_that_comes_all_at_once_begins_in_time_and_its_replicas_go_afterwards() {
    let others = poisson(DOCUMENTS, 3.0 * HOUR, |_| 2.0);
    // Ten minutes of work for four replicas.
    let batch = poisson(DOCUMENTS, 600.0, |_| 4.0);
    let at_once = batch.requests().iter().map(|request| Request { arrival: HOUR, ..*request });
    let outcome = run(&mixed(others.requests(), &Vec::from_iter(at_once)), true);
    let context = format!("{}; {:?}; {:?}", figures(&outcome), outcome.flex, outcome.changes);
    assert!(outcome.attainment >= 0.99 && flex_attainment(&outcome) >= 0.99, "{context}");
    assert!(size_at(&outcome, 2 * 3600) <= size_at(&outcome, 3500) + 1, "{context}");
}
