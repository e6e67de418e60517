//! An engine and its sidecar.

use std::time::Duration;

use weir_engines::{Adapter, AssumedLengths};
use weir_metrics::Reading;
use weir_policy::{ReplicaState, Sample};

use crate::Scenario;
use crate::engine::{Engine, Listener};
use crate::exporter::{self, Exporter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    Starting { since: f64 },
    Ready,
    Draining,
}

pub(crate) struct Pod<'a> {
    /// Counts up, and is never reused.
    pub id: u32,
    pub name: String,
    pub phase: Phase,
    pub engine: Engine<'a>,
    /// What the sidecar last read.
    pub reading: Option<Reading>,
    exporter: Exporter,
    adapter: Adapter,
}

impl Pod<'_> {
    pub(crate) fn new(id: u32, scenario: &Scenario, now: f64) -> Self {
        let exporter = Exporter::new(scenario);
        let mut adapter = Adapter::new(scenario.engine, AssumedLengths::default());
        adapter.learn_sizes(exporter.sizes().to_string().as_bytes());
        Self {
            id,
            name: id.to_string(),
            phase: Phase::Starting { since: now },
            engine: Engine::new(scenario.profile, exporter::scheduling(scenario), id.into()),
            reading: None,
            exporter,
            adapter,
        }
    }

    pub(crate) fn end_steps(&mut self, now: f64, listener: &mut impl Listener) {
        self.engine.complete(now, listener);
        self.exporter.steps_ended(&self.engine, now);
    }

    /// Returns when they end.
    pub(crate) fn begin_steps(&mut self, now: f64) -> f64 {
        let end = self.engine.begin(now);
        self.exporter.steps_began(&self.engine, now);
        end
    }

    pub(crate) fn scrape(&mut self, now: f64) {
        if !matches!(self.phase, Phase::Starting { .. }) {
            self.reading = Some(self.adapter.read(&self.exporter.scrape(&self.engine, now), now));
        }
    }

    /// As the operator sees it.
    pub(crate) fn state(&self, now: f64) -> ReplicaState {
        let sample = self.reading.map(|reading| Sample { reading, age: Duration::ZERO });
        match self.phase {
            Phase::Starting { since } => {
                ReplicaState::Starting { age: Duration::from_secs_f64(now - since) }
            }
            Phase::Ready => ReplicaState::Ready(sample),
            Phase::Draining => ReplicaState::Draining(sample),
        }
    }
}
