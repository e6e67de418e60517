//! Keeps `status.usage`: what the fleet uses, beside the forecast while Weir only observes.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use weir_crds::{Footprint, Usage};
use weir_metrics::Outcomes;
use weir_policy::Learned;

use super::forecast::{Forecast, Measured};
use super::size::Sizer;
use super::workload::{Control, Deployed};
use super::{Cause, Proposal, View};
use crate::clock::Moment;
use crate::cluster::Phase;

/// For so long, unknown demand is taken to be as it last was. After that no saving is claimed.
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// A forecast has at most so many replicas for each real pod, and so many more. Each costs the
/// operator memory, and a high `minReplicas` costs its author nothing.
const FORECAST_ROOM: (u32, u32) = (4, 64);
const PEAK_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct UsageMeter {
    pub(super) usage: Usage,
    forecast: Option<Box<Forecast>>,
    /// The size at which an earlier leader left its forecast.
    resume_at: Option<u32>,
    /// The last that was known, and when; or else when we began to wait for one.
    demand: (Option<f64>, Duration),
    /// When the window began, and the sum and the count of the demands in it.
    window: (Duration, f64, f64),
}

impl UsageMeter {
    pub(super) fn new(stored: Option<&Usage>, now: Moment) -> Self {
        let usage = stored.cloned().unwrap_or_else(|| Usage::new(Time(now.wall)));
        Self {
            resume_at: usage.predicted.map(|it| it.replicas.max(0) as u32),
            usage,
            forecast: None,
            demand: (None, now.uptime),
            window: (now.uptime, 0.0, 0.0),
        }
    }

    pub(super) fn observe(
        &mut self,
        view: &View,
        deployed: Deployed,
        sizer: &Sizer,
        proposal: &Proposal,
        outcomes: Outcomes,
    ) {
        self.usage.advance(Time(view.now.wall));
        let placed = || view.pods().filter(|pod| !matches!(pod.phase, Phase::Unschedulable(_)));
        let gpus: u32 = placed().map(|pod| pod.gpus).sum();
        self.usage.current = Footprint { replicas: placed().count() as i32, gpus: gpus as i32 };
        let demand = sizer.learning.scaler.demand().filter(|_| sizer.settings.is_some());
        self.demand = demand.map_or(self.demand, |demand| (Some(demand), view.now.uptime));

        let (size, started) = self.predict(view, deployed, sizer, proposal, outcomes).unzip();
        let gpus = |replicas: u32| replicas.saturating_mul(deployed.gpus_per_replica) as i32;
        let forecast = size.map(|size| Footprint { replicas: size as i32, gpus: gpus(size) });
        let observes = deployed.control != Control::Scale;
        self.usage.predicted = observes.then_some(forecast.unwrap_or(self.usage.current));
        self.usage.is_forecast = forecast.is_some();
        self.usage.assumes_cold_start =
            forecast.is_some() && sizer.learning.planned_cold_start().is_none();

        let peak = self.peak(demand, view.now);
        let totals = self.usage.totals();
        let add = |total: &mut i64, more: u32| *total = total.saturating_add(more.into());
        add(&mut totals.used.cold_starts, sizer.learning.just_started);
        if observes {
            let started = started.unwrap_or(sizer.learning.just_started);
            add(&mut totals.predicted.get_or_insert_default().cold_starts, started);
        }
        totals.requests += outcomes.requests;
        totals.missed += outcomes.missed().min(outcomes.requests);
        totals.peak_demand = totals.peak_demand.max(peak.unwrap_or(0.0));
    }

    /// The forecast's replicas, and how many of them have just become Ready.
    fn predict(
        &mut self,
        view: &View,
        deployed: Deployed,
        sizer: &Sizer,
        proposal: &Proposal,
        outcomes: Outcomes,
    ) -> Option<(u32, u32)> {
        let (now, (demand, known_at)) = (view.now.uptime, self.demand);
        let is_known = view.now.since(known_at) <= LONGEST_GAP;
        self.resume_at.take_if(|_| !is_known || deployed.control != Control::Observe);
        let Some(mut settings) =
            sizer.settings.filter(|_| deployed.control == Control::Observe && is_known)
        else {
            self.forecast = None;
            return None;
        };
        let Some(demand) = demand else { return self.resume_at.map(|size| (size, 0)) };
        if proposal.cause == Cause::Paused {
            (settings.min_replicas, settings.max_replicas) = (proposal.replicas, proposal.replicas);
        }
        let most = FORECAST_ROOM.0 * view.pods.len() as u32 + FORECAST_ROOM.1;
        settings.max_replicas = settings.max_replicas.min(most);
        let learned = sizer.learning.scaler.learned();
        self.forecast.take_if(|_| deployed.is_replaced);
        let size = self.resume_at.take().unwrap_or(proposal.current).min(most);
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::new(size, learned, now).into());
        let started = forecast.advance(&Measured {
            now,
            settings,
            demand,
            requests: outcomes.requests,
            tokens_per_second: tokens_per_second(view, &learned),
            cold_start: sizer.learning.planned_cold_start(),
            drain: deployed.drain,
            has_gateway: view.gateways.installed,
        });
        Some((forecast.replicas(), started))
    }

    /// The mean demand of a window that has just ended.
    fn peak(&mut self, demand: Option<f64>, now: Moment) -> Option<f64> {
        let (began, sum, count) = self.window;
        self.window = (began, sum + demand.unwrap_or(0.0), count + f64::from(demand.is_some()));
        if now.since(began) < PEAK_WINDOW {
            return None;
        }
        self.window = (now.uptime, 0.0, 0.0);
        (count > 0.0).then(|| (sum / count * 100.0).round() / 100.0)
    }
}

/// In the mix of prompts and answers that the pods have served.
fn tokens_per_second(view: &View, learned: &Learned) -> Option<f64> {
    let Learned { prefill_token_seconds: prefill, decode_token_seconds: decode, .. } = *learned;
    let prompt = view.total(|reading| reading.served.prompt_tokens)? + 1.0;
    let generated = view.total(|reading| reading.served.generated_tokens)? + 1.0;
    Some((prompt + generated) / (prompt * prefill.or(decode)? + generated * decode.or(prefill)?))
}
