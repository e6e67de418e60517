//! What the gateways say, added up for each Model.

#[cfg(test)]
mod tests;

use std::net::IpAddr;

use weir_crds::ModelKey;
use weir_metrics::{GatewayCounters, GatewayLoad, HeldLoad, RequestTotals};

use super::view::{CURRENT, fresh};
use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::loads::Loads;

/// Far more than a gateway takes in between two answers. Added to a total, a number near 1e16
/// would round away every later request.
const LARGEST_GAIN: f64 = 1e12;

/// The gateways, which every Model shares.
#[derive(Default)]
pub(crate) struct Gateways<'a> {
    pub(crate) installed: bool,
    /// The recent answers, each with its pod's UID.
    loads: Vec<(&'a str, &'a GatewayLoad)>,
    /// Why what they hold is not wholly known.
    pub(crate) fault: Option<String>,
    /// One that takes requests has given no valid answer lately.
    pub(super) one_is_unread: bool,
    lagging: bool,
}

impl<'a> Gateways<'a> {
    /// A gateway that is leaving counts while it answers, and is not missed when it stops.
    pub(crate) fn read(cluster: &'a Cluster, loads: &'a Loads, now: Moment) -> Self {
        let mut gateways = Self { installed: true, ..Self::default() };
        for pod in cluster.gateways.values() {
            let answer = fresh(loads.gateways.get(&pod.uid), now).and_then(|answer| {
                let is_plausible = answer.0.models.values().all(HeldLoad::is_plausible);
                is_plausible.then_some(answer).ok_or("it reports an impossible number")
            });
            match answer {
                Ok((load, waited)) => {
                    gateways.loads.push((&pod.uid, load));
                    gateways.lagging |= pod.is_loaded() && waited > CURRENT;
                }
                Err(cause) if pod.is_loaded() => {
                    gateways.fault = Some(format!("Cannot read gateway {}: {cause}.", pod.name));
                    gateways.one_is_unread = true;
                }
                Err(_) => {}
            }
        }
        // With no way in, silence says nothing about demand.
        if gateways.loads.is_empty() && gateways.fault.is_none() {
            gateways.fault = Some("No gateway is running.".to_owned());
        }
        gateways
    }

    /// Every gateway has just given valid numbers.
    pub(super) fn are_current(&self) -> bool {
        self.fault.is_none() && !self.lagging
    }

    pub(super) fn count_outcomes(&self) -> bool {
        self.loads.iter().any(|(_, load)| load.counts_outcomes)
    }

    /// The addresses of the Model's pods that any gateway has taken out of rotation.
    pub(crate) fn ejected(&self, key: &ModelKey) -> Vec<IpAddr> {
        let reports = self.loads.iter().filter(|(_, load)| !load.ejected.is_empty());
        reports
            .filter_map(|(_, load)| load.ejected.get(&key.to_string()))
            .flatten()
            .copied()
            .collect()
    }

    /// The counters are absent unless every gateway that answers keeps them.
    pub(super) fn held(&self, key: &ModelKey, totals: &mut CounterTotals) -> HeldLoad {
        // What a gateway counted in a long silence would seem to arrive in one second.
        totals.last.retain(|(known, _)| self.loads.iter().any(|(uid, _)| uid == known));
        let key = key.to_string();
        let mut all_count = !self.loads.is_empty();
        let each = self.loads.iter().filter_map(|(uid, load)| {
            let held = load.models.get(&key).copied();
            // A gateway lists a Model from its first request on.
            match held.map_or(Some(GatewayCounters::default()), |held| held.counters) {
                Some(counters) => totals.add(uid, counters),
                None => all_count = false,
            }
            held
        });
        let sum: HeldLoad = each.sum();
        HeldLoad { counters: all_count.then_some(totals.sum), ..sum }
    }
}

/// One Model's counters over all gateways. They only grow, and only by what was seen to arrive.
#[derive(Default)]
pub(super) struct CounterTotals {
    pub(super) sum: GatewayCounters,
    /// What each gateway that answers last said, by its pod's UID.
    last: Vec<(String, GatewayCounters)>,
}

impl CounterTotals {
    /// A gateway's first answer, and its first after a restart, only say where to count from.
    fn add(&mut self, uid: &str, counters: GatewayCounters) {
        let Some((_, last)) = self.last.iter_mut().find(|(known, _)| known == uid) else {
            return self.last.push((uid.to_owned(), counters));
        };
        let last = std::mem::replace(last, counters);
        let gains =
            counters.totals().into_iter().zip(last.totals()).map(|(now, then)| gain(now, then));
        if gains.clone().all(|gain| gain.is_some())
            && let Some(outcomes) = counters.outcomes.since(last.outcomes)
            && outcomes.requests + outcomes.missed() + outcomes.unavoidable <= LARGEST_GAIN
        {
            for (total, gain) in self.sum.totals_mut().into_iter().zip(gains.flatten()) {
                *total = *total + gain;
            }
            self.sum.outcomes = self.sum.outcomes + outcomes;
        }
    }
}

fn gain(now: RequestTotals, earlier: RequestTotals) -> Option<RequestTotals> {
    now.since(earlier)
        .filter(|gain| gain.requests + gain.prefill_tokens + gain.decode_tokens <= LARGEST_GAIN)
}
