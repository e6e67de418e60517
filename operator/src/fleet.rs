//! One fleet's memory, and its two steps in each round: propose a size, then act on the size
//! that it was granted. No I/O: time and observations come in, writes go out.
//!
//! A Model and an Autoscaler share all of this, and differ only in their [`Workload`].

mod children;
mod conditions;
mod corruption;
mod count_events;
mod draining;
mod eviction_hold;
mod failed_rollout;
mod forecast;
mod gateways;
mod learning;
mod objective;
mod outcomes;
mod owned;
mod pod_faults;
mod proposal;
mod refused_writes;
mod replacements;
mod report;
mod schedules;
mod size;
mod status;
mod target_faults;
mod targeted;
mod usage;
mod victims;
mod view;
mod workload;

use std::time::Duration;

use weir_crds::{ModelKey, ModelStatus, Scalable, Scale};
use weir_metrics::{HeldLoad, Objective, Outcomes};

use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::writes::{Batch, Lane, Owner, Receipt, Write};
use conditions::Facts;
use count_events::CountEvents;
use gateways::CounterTotals;
use outcomes::OutcomeCounter;
use owned::Owned;
use refused_writes::RefusedWrites;
use replacements::Replacements;
use report::Reporter;
use size::Sizer;
use targeted::Targeted;
use usage::UsageMeter;
use victims::Victims;
use workload::{Deployed, Workload};

pub(crate) use gateways::Gateways;
pub(crate) use proposal::{Cause, Grant, Proposal};
pub(crate) use view::View;
pub(crate) use workload::Control;

pub(crate) struct Fleet {
    key: ModelKey,
    owner: Owner,
    uid: String,
    workload: Box<dyn Workload>,
    counters: CounterTotals,
    outcomes: OutcomeCounter,
    /// The requests that were judged in this round.
    judged: Outcomes,
    sizer: Sizer,
    victims: Victims,
    replacements: Replacements,
    refused_writes: RefusedWrites,
    count_events: CountEvents,
    usage: UsageMeter,
    reporter: Reporter,
    acting: bool,
}

/// What one round did for one fleet.
pub(crate) struct Outcome {
    pub(crate) batches: Vec<Batch>,
    /// A change of size: whether it is upward, and why.
    pub(crate) scaled: Option<(bool, Cause)>,
}

impl Fleet {
    /// Picks up from what the status says, so that a new leader repeats nothing.
    pub(crate) fn new(subject: Scalable, cluster: &Cluster, config: &Config, now: Moment) -> Self {
        let status = subject.status().cloned().unwrap_or_default();
        Self {
            key: subject.key(),
            owner: Owner::of(subject),
            uid: subject.metadata().uid.clone().unwrap_or_default(),
            workload: match subject {
                Scalable::Model(model) => Box::new(Owned::new(model, cluster, config)),
                Scalable::Autoscaler(autoscaler) => Box::new(Targeted::new(autoscaler)),
            },
            counters: CounterTotals::default(),
            outcomes: OutcomeCounter::default(),
            judged: Outcomes::default(),
            sizer: Sizer::new(&status),
            victims: Victims::default(),
            replacements: Replacements::default(),
            refused_writes: RefusedWrites::default(),
            count_events: CountEvents::default(),
            usage: UsageMeter::new(status.usage.as_ref(), now),
            reporter: Reporter::new(status),
            acting: false,
        }
    }

    pub(crate) fn is_of(&self, subject: Scalable) -> bool {
        Owner::of(subject) == self.owner && subject.metadata().uid.as_ref() == Some(&self.uid)
    }

    pub(crate) fn status(&self) -> &ModelStatus {
        self.reporter.status()
    }

    pub(crate) fn planned_cold_start(&self) -> Option<Duration> {
        self.sizer.learning.planned_cold_start()
    }

    pub(crate) fn gpus_per_replica(&self) -> u32 {
        self.workload.deployed().gpus_per_replica
    }

    /// The share of recent requests that met `objective`.
    pub(crate) fn attainment(&self, objective: &Objective) -> Option<f64> {
        self.sizer.learning.scaler.attainment(objective).share
    }

    /// What the gateways hold for this fleet and have counted. Call it once in every round.
    pub(crate) fn read_gateways(&mut self, gateways: &Gateways) -> HeldLoad {
        gateways.held(&self.key, &mut self.counters)
    }

    pub(crate) fn propose(&mut self, view: &View, config: &Config) -> Proposal {
        self.workload.observe(view, self.reporter.status(), config);
        self.judged = self.outcomes.count(view, self.counters.sum);
        self.sizer.learning.scaler.record_outcomes(self.judged);
        let deployed = self.workload.deployed();
        let recorded = self.reporter.status().desired_replicas;
        let extra = self.replacements.in_count(view, deployed.replicas.unwrap_or(0), recorded);
        let replicas = deployed.replicas.map(|count| count.saturating_sub(extra));
        let proposal =
            self.sizer.propose(view, Deployed { replicas, ..deployed }, self.victims.are_pending());
        let replacements = replacements::wanted(view, proposal.replicas);
        Proposal { replacements, current_replacements: extra, ..proposal }
    }

    pub(crate) fn act(&mut self, view: &View, proposal: &Proposal) -> Outcome {
        let is_obeyed = proposal.control == Control::Scale;
        let scale = self.sizer.adopt(proposal, view.now);
        let scaled = scale.as_ref().filter(|_| is_obeyed);
        let scaled = scaled.map(|scale| (scale.to > scale.from, proposal.cause));
        let mut actions = Vec::new();
        if is_obeyed {
            self.follow_count(view, proposal, scale.as_ref());
            if !self.acting {
                actions = self.actions(view, proposal);
                self.acting = !actions.is_empty();
            }
        } else {
            (self.victims, self.refused_writes, self.count_events) = Default::default();
        }
        self.usage.observe(view, self.workload.deployed(), &self.sizer, proposal, self.judged);

        let (workload, schedules) = (&*self.workload, &self.sizer.schedules);
        let facts =
            Facts { view, proposal, workload, schedules, refused_writes: &self.refused_writes };
        let reports = self.reporter.update(&facts, &self.sizer, &self.usage.usage, scale);
        let batches = [(Lane::Actions, actions), (Lane::Reports, reports)]
            .into_iter()
            .filter(|(_, writes)| !writes.is_empty())
            .map(|(lane, writes)| Batch {
                key: self.key.clone(),
                owner: self.owner,
                uid: self.uid.clone(),
                lane,
                writes,
            });
        Outcome { batches: batches.collect(), scaled }
    }

    fn follow_count(&mut self, view: &View, proposal: &Proposal, scale: Option<&Scale>) {
        let Deployed { replicas, is_replaced, .. } = self.workload.deployed();
        if is_replaced {
            self.count_events = CountEvents::default();
        }
        if let Some(count) = replicas {
            let scaled =
                self.count_events.scaled(count.saturating_sub(proposal.current_replacements));
            let overridden = self.count_events.overridden(view, count, proposal.count());
            scaled.into_iter().chain(overridden).for_each(|notice| self.reporter.notify(notice));
        }
        scale.inspect(|scale| self.count_events.decide(scale));
        self.replacements.adopt(proposal.replacements, proposal.replicas, replicas.unwrap_or(0));
    }

    fn actions(&mut self, view: &View, proposal: &Proposal) -> Vec<Write> {
        let Deployed { replicas: live, chooses_victims, .. } = self.workload.deployed();
        let wanted = proposal.count();
        let (count, marks) = match chooses_victims {
            true => (wanted, Vec::new()),
            false => self.victims.count_now(view, wanted, live.unwrap_or(wanted)),
        };
        self.count_events.requested = Some(count);
        let above_size = live.unwrap_or(0).saturating_sub(proposal.replicas);
        let mut writes_for = |count| {
            let writes = self.workload.writes(view, count, proposal.replacements.min(above_size));
            [writes, marks.clone()].concat()
        };
        let mut writes = writes_for(count);
        self.refused_writes.retain(&writes);
        // A manifest carries the count too, and a new spec must not be refused for that.
        if let Some(live) = live.filter(|_| self.refused_writes.must_wait(Write::SCALE, view.now)) {
            writes = writes_for(live);
        }
        writes.retain(|write| !self.refused_writes.must_wait(write.purpose(), view.now));
        writes
    }

    pub(crate) fn record(&mut self, receipt: Receipt, now: Moment) {
        let Receipt { batch, results } = receipt;
        if (batch.owner, &batch.uid) != (self.owner, &self.uid) {
            return;
        }
        if batch.lane == Lane::Reports {
            return self.reporter.record(batch.writes, &results, now);
        }
        self.acting = false;
        for (write, result) in batch.writes.into_iter().zip(results) {
            self.refused_writes.record(&write, &result, now);
            if let Some(notice) = self.workload.record(write, result, now) {
                self.reporter.notify(notice);
            }
        }
    }
}
