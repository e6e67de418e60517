//! Asks many pods the same question once a round, each from a task of its own.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{PollCounts, Polled};
use crate::clock::Clock;
use crate::cluster::Pod;

/// Where and how one pod is asked.
pub(super) trait Source: Clone + PartialEq + 'static {
    type Reader: Send;
    type Answer: Default + Send;

    fn open(&self) -> Self::Reader;

    fn read(reader: &mut Self::Reader)
    -> impl Future<Output = Result<Self::Answer, String>> + Send;
}

type Attempt<T> = (String, Result<(T, Duration), String>);

pub(super) struct Poller<S: Source> {
    clock: Clock,
    round: u64,
    /// Starts a round. Each pod's task adds a permit when its attempt has ended.
    rounds: watch::Sender<Arc<Semaphore>>,
    targets: HashMap<String, Target<S>>,
    /// Holds at most one attempt for each pod and round, and is emptied every round.
    sender: mpsc::UnboundedSender<Attempt<S::Answer>>,
    attempts: mpsc::UnboundedReceiver<Attempt<S::Answer>>,
}

struct Target<S> {
    source: S,
    last_round: u64,
    _task: AbortOnDropHandle<()>,
}

impl<S: Source> Poller<S> {
    pub(super) fn new(clock: Clock) -> Self {
        let (sender, attempts) = mpsc::unbounded_channel();
        let rounds = watch::Sender::new(Arc::new(Semaphore::new(0)));
        Self { clock, round: 0, rounds, targets: HashMap::new(), sender, attempts }
    }

    pub(super) fn ask<'a>(
        &mut self,
        pods: impl Iterator<Item = (&'a Pod, impl Borrow<S>)>,
        polled: &mut HashMap<String, Polled<S::Answer>>,
    ) {
        self.round += 1;
        let round = self.round;
        for (pod, source) in pods {
            let source = source.borrow();
            match self.targets.get_mut(&pod.uid) {
                Some(target) if target.source == *source => target.last_round = round,
                _ => {
                    let _task = self.spawn(pod.uid.clone(), source);
                    let target = Target { source: source.clone(), last_round: round, _task };
                    self.targets.insert(pod.uid.clone(), target);
                }
            }
        }
        self.targets.retain(|_, target| target.last_round == round);
        polled.retain(|uid, _| self.targets.contains_key(uid));
        self.rounds.send_replace(Arc::new(Semaphore::new(0)));
    }

    pub(super) async fn all_answered(&self) {
        let ended = self.rounds.borrow().clone();
        _ = ended.acquire_many(self.targets.len() as u32).await;
    }

    fn spawn(&self, uid: String, source: &S) -> AbortOnDropHandle<()> {
        let (mut rounds, sender, clock) =
            (self.rounds.subscribe(), self.sender.clone(), self.clock);
        let mut reader = source.open();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while rounds.changed().await.is_ok() {
                let ended = rounds.borrow_and_update().clone();
                let answer = S::read(&mut reader).await;
                let _ = sender.send((uid.clone(), answer.map(|load| (load, clock.uptime()))));
                ended.add_permits(1);
            }
        }))
    }

    pub(super) fn gather(
        &mut self,
        polled: &mut HashMap<String, Polled<S::Answer>>,
        counts: &mut PollCounts,
    ) {
        while let Ok((uid, attempt)) = self.attempts.try_recv() {
            let polled = polled.entry(uid).or_default();
            match attempt {
                Ok(answer) => {
                    counts.answered += 1;
                    *polled = Polled { answer: Some(answer), error: None };
                }
                Err(error) => {
                    counts.failed += 1;
                    polled.error = Some(error);
                }
            }
        }
    }
}
