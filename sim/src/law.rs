//! Weir's own law, fed as the operator feeds it.

use std::time::Duration;

use weir_policy::{Learned, Observation, Replica, Scaler, Settings};

use crate::fleet::Fleet;
use crate::run::Autoscaler;

pub(crate) struct Law {
    settings: Settings,
    scaler: Scaler,
    cold_starts_recorded: usize,
    replicas: Vec<Replica>,
}

impl Law {
    pub(crate) fn new(settings: Settings) -> Self {
        let scaler = Scaler::new(Learned::default());
        Self { settings, scaler, cold_starts_recorded: 0, replicas: Vec::new() }
    }
}

impl Autoscaler for Law {
    fn decide(&mut self, second: u64, fleet: &Fleet) -> (u32, Option<String>) {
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

    fn demand(&self) -> Option<f64> {
        self.scaler.demand()
    }

    fn reads_sidecars(&self) -> bool {
        true
    }
}
