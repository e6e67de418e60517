//! Weir's own autoscaler, fed as the operator feeds it.

use std::time::Duration;

use weir_policy::{Learned, Observation, Outcomes, Replica, Scaler, Settings};

use crate::Scenario;
use crate::fleet::Fleet;
use crate::run::Autoscaler;

pub(crate) struct WeirAutoscaler {
    settings: Settings,
    scaler: Scaler,
    cold_starts_recorded: usize,
    replicas: Vec<Replica>,
    outcomes_recorded: Outcomes,
    restart_at: Option<u64>,
}

impl WeirAutoscaler {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            settings: scenario.settings,
            scaler: Scaler::new(Learned::default()),
            cold_starts_recorded: 0,
            replicas: Vec::new(),
            outcomes_recorded: Outcomes::default(),
            restart_at: scenario.restart_at.map(|time| time.as_secs()),
        }
    }
}

impl Autoscaler for WeirAutoscaler {
    fn decide(&mut self, second: u64, fleet: &Fleet) -> (u32, Option<String>) {
        if self.restart_at == Some(second) {
            self.scaler = Scaler::new(self.scaler.learned());
        }
        let outcomes = fleet.outcomes();
        self.scaler.record_outcomes(outcomes - self.outcomes_recorded);
        self.outcomes_recorded = outcomes;
        for &took in &fleet.cold_starts()[self.cold_starts_recorded..] {
            self.scaler.record_cold_start(Duration::from_secs_f64(took));
            self.cold_starts_recorded += 1;
        }
        fleet.describe(&mut self.replicas);
        let seen = Observation {
            now: Duration::from_secs(second),
            desired: fleet.desired(),
            replicas: &self.replicas,
            held: fleet.held(),
            gateway_unknown: false,
        };
        let decision = self.scaler.decide(&self.settings, &seen);
        (decision.replicas, decision.reason)
    }

    fn set_scheduled_replicas(&mut self, replicas: u32) {
        self.settings.scheduled_replicas = replicas;
    }

    fn demand(&self) -> Option<f64> {
        self.scaler.demand()
    }

    fn prefill_token_seconds(&self) -> Option<f64> {
        let Learned { prefill_token_seconds, cached_share, .. } = self.scaler.learned();
        Some(prefill_token_seconds? * (1.0 - cached_share.unwrap_or(0.0)))
    }

    fn reads_sidecars(&self) -> bool {
        true
    }
}
