//! Where a run is kinder than a real fleet would be.

use weir_sim::{MAX_QUEUE_WAIT, Request, Scenario, Trace};

pub(super) fn caveats(trace: &Trace, scenario: &Scenario) -> Vec<String> {
    let room = scenario.profile.kv_cache_tokens;
    let tokens = |r: &Request| u64::from(r.prompt_tokens) + u64::from(r.output_tokens);
    let oversized = trace.requests().iter().filter(|request| tokens(request) > room).count();
    let mut caveats = Vec::new();
    if oversized > 0 {
        caveats.push(format!(
            "{oversized} requests do not fit in {room} tokens of KV cache. Here each runs alone, \
             but a real engine refuses them; raise --kv-cache-tokens"
        ));
    }
    if scenario.settings.min_replicas == 0 && !scenario.gateway {
        caveats.push(
            "here a request wakes an idle Model, but only the gateway can do that for a real one; \
             drop --no-gateway or raise --min-replicas"
                .to_owned(),
        );
    }
    if scenario.settings.objective.is_some_and(|it| it.max_late_wait >= MAX_QUEUE_WAIT) {
        caveats.push(
            "here a late request waits for as long as it takes, but by default a gateway refuses \
             it after 10 minutes; lower --max-late-wait"
                .to_owned(),
        );
    }
    if scenario.service_tiers && !trace.tells_senders_apart() {
        caveats.push(
            "--service-tiers changes nothing, since the trace has one tenant and no flex request; \
             add a `service_tier` column with `flex` in some rows, or a `tenant` column, or \
             name yours with --columns tier=A,tenant=B"
                .to_owned(),
        );
    }
    if !scenario.service_tiers && scenario.gateway && trace.tells_senders_apart() {
        caveats.push(
            "the trace has tenants or flex requests, and here all are served alike; add \
             --service-tiers to tell them apart"
                .to_owned(),
        );
    }
    caveats
}
