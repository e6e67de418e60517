//! A fleet that exists only as numbers: what one plan would have done with the real traffic.

use crate::flex::FlexNeed;
use crate::sizing;
use crate::tuning::{LATE_WHEN_FULL, LOAD_EXPONENT};

/// One moment, as every shadow fleet sees it. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traffic {
    pub now: f64,
    /// Since the last moment.
    pub seconds: f64,
    /// The demand of those seconds, and its short average, in replicas.
    pub arrived: f64,
    pub rate: f64,
    pub cold_start: f64,
    pub catch_up: f64,
    pub target_wait: f64,
    /// How long a late request steps aside.
    pub max_late_wait: f64,
    /// Requests wait in one queue, and not each at a replica that chance chose.
    pub has_gateway: bool,
    /// No fleet is smaller than this, so that much of its margin is free.
    pub flex: Option<FlexNeed>,
}

/// Work is a fluid here, and replicas take one cold start to come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShadowFleet {
    size: f64,
    pub size_without_backlogs: f64,
    ready: f64,
    /// What `ready` becomes next, and when.
    next_ready: f64,
    next_ready_at: f64,
    grew_at: f64,
    held_until: f64,
    /// In replica-seconds.
    queue: f64,
}

impl ShadowFleet {
    pub(crate) fn size(&self) -> f64 {
        self.size
    }

    /// Follows `plan`, serves the traffic, and returns the share of it that is late.
    pub(crate) fn serve(&mut self, plan: f64, sustained: f64, traffic: &Traffic) -> f64 {
        let Traffic { seconds, arrived, rate, cold_start, target_wait, max_late_wait, .. } =
            *traffic;
        let over_target = self.queue > target_wait * self.ready;
        self.size_without_backlogs = sizing::follow(self.size_without_backlogs, plan, sustained);
        let planned = sizing::follow(self.size, plan, sustained);
        let mut size = if traffic.now < self.held_until { planned.max(self.size) } else { planned };
        if over_target {
            self.held_until = traffic.now + sizing::hold_after_backlog(cold_start);
            size = size.max(self.size).max(self.for_backlog(traffic));
        }
        self.resize(size, traffic);

        // Clients do not wait for ever, and a fleet that was too small must be able to recover.
        let longest = self.ready * (cold_start + max_late_wait);
        self.queue = (self.queue + (arrived - self.ready) * seconds).clamp(0.0, longest);
        let load = rate / self.ready;
        if !over_target {
            // With a shared queue it takes more than one unlucky replica.
            let when_full =
                if traffic.has_gateway { LATE_WHEN_FULL.powi(2) } else { LATE_WHEN_FULL };
            return when_full * load.min(1.0).powi(LOAD_EXPONENT as i32);
        }
        // What the fleet has no room for is late, and so is what overdue requests push aside.
        let overdue = self.queue / (self.ready * max_late_wait.max(target_wait));
        (1.0 - 1.0 / load.max(1.0) + overdue).min(1.0)
    }

    fn for_backlog(&self, &Traffic { now, rate, cold_start, catch_up, .. }: &Traffic) -> f64 {
        let starting = (self.size - self.ready) * (now - self.grew_at).min(cold_start);
        let work_left = self.queue + (rate - self.ready) * cold_start - starting;
        sizing::for_backlog(rate, work_left.max(0.0), cold_start, catch_up).round()
    }

    fn resize(&mut self, size: f64, &Traffic { now, cold_start, .. }: &Traffic) {
        if self.size == 0.0 {
            self.ready = size;
        }
        if size > self.size {
            self.grew_at = now;
        }
        if now >= self.next_ready_at {
            self.ready = self.ready.max(self.next_ready);
            (self.next_ready, self.next_ready_at) = (size, self.grew_at + cold_start);
        }
        self.size = size;
        self.ready = self.ready.min(size);
        self.next_ready = self.next_ready.min(size);
    }
}
