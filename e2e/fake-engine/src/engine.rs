//! The step loop, and the handle by which a request follows its sequence.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::Profile;
use crate::profile::Dialect;
use crate::replica::{Faults, Output, Replica, Work};

pub(crate) struct Engine {
    pub(crate) profile: Profile,
    started: Instant,
    replica: Mutex<Replica>,
    arrival: Notify,
}

/// Dropping it aborts the request.
pub(crate) struct Generation {
    pub(crate) id: u64,
    pub(crate) outputs: mpsc::UnboundedReceiver<Output>,
    engine: Arc<Engine>,
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.engine.replica().abort(self.id);
    }
}

impl Engine {
    pub(crate) fn start(model: &str, profile: Profile, load_time: Duration) -> Arc<Self> {
        let replica = Mutex::new(Replica::new(model, profile, load_time));
        let engine =
            Arc::new(Self { profile, started: Instant::now(), replica, arrival: Notify::new() });
        tokio::spawn(engine.clone().run());
        engine
    }

    /// `None` when more than `max_queue_tokens` are waiting, a limit that only Weir's engine heeds.
    pub(crate) fn submit(
        self: &Arc<Self>,
        work: Work,
        max_queue_tokens: usize,
    ) -> Option<Generation> {
        let mut replica = self.replica();
        let admits = self.profile.dialect == Dialect::Weir;
        if admits && replica.batcher.tokens_in_queue() > max_queue_tokens {
            return None;
        }
        let (id, outputs) = replica.submit(work, self.started.elapsed());
        self.arrival.notify_one();
        Some(Generation { id, outputs, engine: self.clone() })
    }

    pub(crate) fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.replica().faults);
    }

    pub(crate) fn scrape(&self) -> String {
        self.replica().scrape(self.started.elapsed())
    }

    async fn run(self: Arc<Self>) {
        // Deadlines follow each other, so a late wake-up does not slow the replica down.
        let mut deadline = Instant::now();
        loop {
            let step = self.replica().begin_step();
            if step.tokens() == 0 {
                self.arrival.notified().await;
                deadline = Instant::now();
                continue;
            }
            let duration = self.profile.duration_of(&step);
            deadline += duration;
            if duration.is_zero() {
                tokio::task::yield_now().await;
            } else {
                sleep_until(deadline).await;
            }
            self.replica().end_step(&step, deadline - self.started);
        }
    }

    fn replica(&self) -> MutexGuard<'_, Replica> {
        self.replica.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
