//! The engine's state, with no clock and no waiting: times count from its start.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::mpsc;
use weir_metrics::OutputEstimate;

use crate::Profile;
use crate::batcher::{Batcher, Sequence, Step};
use crate::metrics::{self, Ended, Metrics, Sampled};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Token,
    LastToken,
    Corrupted,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub(crate) prompt_tokens: usize,
    pub(crate) max_tokens: usize,
    pub(crate) ignore_eos: bool,
}

/// What a test has broken on purpose.
#[derive(Debug, Default)]
pub(crate) struct Faults {
    pub(crate) renamed: Option<(String, String)>,
    pub(crate) corrupt: bool,
}

pub(crate) struct Replica {
    pub(crate) batcher: Batcher,
    pub(crate) faults: Faults,
    profile: Profile,
    metrics: Box<dyn Metrics>,
    clients: HashMap<u64, Client>,
    estimate: OutputEstimate,
    last_id: u64,
}

struct Client {
    outputs: mpsc::UnboundedSender<Output>,
    prompt_tokens: usize,
    waiting_since: Duration,
}

impl Replica {
    pub(crate) fn new(model: &str, profile: Profile, load_time: Duration) -> Self {
        Self {
            batcher: Batcher::default(),
            faults: Faults::default(),
            profile,
            metrics: metrics::new(model, &profile, load_time),
            clients: HashMap::new(),
            estimate: OutputEstimate::default(),
            last_id: 0,
        }
    }

    pub(crate) fn submit(
        &mut self,
        work: Work,
        now: Duration,
    ) -> (u64, mpsc::UnboundedReceiver<Output>) {
        self.last_id += 1;
        let Work { prompt_tokens, max_tokens, ignore_eos } = work;
        let expected = self.estimate.expected(max_tokens, ignore_eos);
        self.batcher.add(self.last_id, Sequence::new(prompt_tokens, max_tokens, expected));
        let (outputs, receiver) = mpsc::unbounded_channel();
        self.clients.insert(self.last_id, Client { outputs, prompt_tokens, waiting_since: now });
        (self.last_id, receiver)
    }

    /// Does nothing to a request that has ended.
    pub(crate) fn abort(&mut self, id: u64) {
        if self.clients.remove(&id).is_some() {
            self.batcher.remove(id);
            self.metrics.aborted();
        }
    }

    pub(crate) fn begin_step(&mut self) -> Step {
        let step = self.batcher.plan(&self.profile);
        self.metrics.planned(&step, &self.batcher);
        step
    }

    pub(crate) fn end_step(&mut self, step: &Step, now: Duration) {
        let sampled: Vec<_> = step.sampled.iter().filter_map(|&id| self.sample(id, now)).collect();
        let took = self.profile.duration_of(step);
        self.metrics.ended(&Ended { step, took, now, sampled: &sampled, batcher: &self.batcher });
    }

    pub(crate) fn scrape(&mut self, now: Duration) -> String {
        let text = self.metrics.render(&self.batcher, now);
        let Some((from, to)) = &self.faults.renamed else { return text };
        text.replace(&format!(" {from} "), &format!(" {to} "))
            .replace(&format!("\n{from}{{"), &format!("\n{to}{{"))
    }

    fn sample(&mut self, id: u64, now: Duration) -> Option<Sampled> {
        let (generated, is_last) = self.batcher.sample(id)?;
        let client = self.clients.get_mut(&id)?;
        let output = if self.faults.corrupt {
            Output::Corrupted
        } else if is_last {
            self.estimate.record(generated);
            Output::LastToken
        } else {
            Output::Token
        };
        let _ = client.outputs.send(output);
        let waited = now.saturating_sub(std::mem::replace(&mut client.waiting_since, now));
        let sampled = Sampled { output, prompt_tokens: client.prompt_tokens, generated, waited };
        if output != Output::Token {
            self.clients.remove(&id);
            self.batcher.remove(id);
        }
        Some(sampled)
    }
}
