//! How a Model's requests fared in each round: as the gateways judged them or, while none pass
//! through a gateway, by the engines' histograms.
//!
//! An engine also counts the requests that a gateway sent it, without their wait at the gateway.
//! So the histograms' counts are held back for a moment, and dropped if a gateway had a request.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use weir_metrics::{GatewayCounters, Histogram, Outcomes};

use super::View;
use super::view::FRESH;

/// The most by which a gateway's answer and a sidecar's can be apart.
const SKEW: Duration = FRESH;
/// Far more than an engine serves between two answers.
const LARGEST_GAIN: f64 = 1e6;

#[derive(Default)]
pub(super) struct OutcomeCounter {
    gateways: GatewayCounters,
    /// What each pod's histogram last came to, by its UID, against `deadline`.
    engines: HashMap<String, Outcomes>,
    deadline: Duration,
    /// What the histograms gained, and at which uptime.
    held_back: VecDeque<(Duration, Outcomes)>,
    /// The uptime until which the histograms may gain a request that came through a gateway.
    gateway_until: Duration,
}

impl OutcomeCounter {
    /// The requests judged since the last round. `gateways` is the total over them all.
    pub(super) fn count(&mut self, view: &View, gateways: GatewayCounters) -> Outcomes {
        let Some(objective) = view.subject.objective() else {
            *self = Self { gateways, ..Self::default() };
            return Outcomes::default();
        };
        let before = std::mem::replace(&mut self.gateways, gateways);
        let judged = gateways.outcomes.since(before.outcomes).unwrap_or_default();
        let in_engines = self.read_histograms(view, objective.time_to_first_token.get());

        let now = view.now.uptime;
        let is_busy = view.held.requests_waiting + view.held.requests_in_flight > 0.0;
        let has_requests = is_busy || gateways != before;
        if judged.requests > 0.0
            || view.gateways.count_outcomes() && has_requests
            || view.gateways.one_is_unread
        {
            self.gateway_until = now + SKEW;
            self.held_back.clear();
        } else if now > self.gateway_until && in_engines.requests > 0.0 {
            self.held_back.push_back((now, in_engines));
        }
        let due = std::iter::from_fn(|| self.held_back.pop_front_if(|(at, _)| *at + SKEW < now));
        due.fold(judged, |sum, (_, outcomes)| sum + outcomes)
    }

    /// A pod's first answer, and its first after a restart, only say where to count from.
    fn read_histograms(&mut self, view: &View, deadline: Duration) -> Outcomes {
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            self.engines.clear();
        }
        // What a pod gained in a silence may have come through a gateway.
        let mut last = std::mem::take(&mut self.engines);
        let mut gained = Outcomes::default();
        for member in &view.members {
            let Some(histogram) = member.first_token_seconds else { continue };
            let (uid, total) = (&member.pod.uid, judge(histogram, deadline));
            let (uid, before) = last.remove_entry(uid).unwrap_or_else(|| (uid.clone(), total));
            let gain = total.since(before).filter(|gain| gain.requests <= LARGEST_GAIN);
            gained = gained + gain.unwrap_or_default();
            self.engines.insert(uid, total);
        }
        gained
    }
}

/// Whether anything can judge this Model's requests. Some engines make their histogram at their
/// first request, so there is no telling until one has served.
pub(super) fn has_source(view: &View) -> Option<bool> {
    let found = view.gateways.installed
        || view.members.iter().any(|member| member.first_token_seconds.is_some());
    let has_served = view.readings().any(|(_, reading)| reading.served.prompt_tokens > 0.0);
    (found || has_served).then_some(found)
}

fn judge(histogram: &Histogram, deadline: Duration) -> Outcomes {
    let late = histogram.above(deadline.as_secs_f64());
    Outcomes { requests: histogram.count, late, ..Outcomes::default() }
}
