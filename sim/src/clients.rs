//! Who sends the trace's requests, gives up on them, and sends them again.

use std::collections::VecDeque;
use std::time::Duration;

use crate::fleet::Route;
use crate::{Request, Scenario};

pub(crate) enum Action {
    Send {
        index: usize,
    },
    /// The request has had no token in time. `again` unless that was its last attempt.
    GiveUp {
        index: usize,
        route: Route,
        again: bool,
    },
}

pub(crate) struct Clients<'a> {
    requests: &'a [Request],
    sent: usize,
    timeout: Option<Duration>,
    retries: u32,
    /// When each attempt runs out of time, the earliest first.
    deadlines: VecDeque<(f64, usize, Route)>,
}

impl<'a> Clients<'a> {
    pub(crate) fn new(requests: &'a [Request], scenario: &Scenario) -> Self {
        let (timeout, retries) = (scenario.client_timeout, scenario.client_retries);
        Self { requests, sent: 0, timeout, retries, deadlines: VecDeque::new() }
    }

    /// The next thing that a client does before `end`, and when. The caller knows whether a
    /// request has been answered since, and ignores a `GiveUp` for one that has.
    pub(crate) fn next_before(&mut self, end: f64) -> Option<(f64, Action)> {
        let arrival = self.requests.get(self.sent).map_or(f64::INFINITY, |next| next.arrival);
        if let Some((now, index, route)) =
            self.deadlines.pop_front_if(|(deadline, ..)| *deadline < arrival.min(end))
        {
            // Each attempt follows the last at once, so the time that has passed counts them.
            let attempts = (now - self.requests[index].arrival) / self.timeout?.as_secs_f64();
            let again = attempts.round() <= self.retries.into();
            return Some((now, Action::GiveUp { index, route, again }));
        }
        (arrival < end).then(|| {
            self.sent += 1;
            (arrival, Action::Send { index: self.sent - 1 })
        })
    }

    pub(crate) fn start_waiting(&mut self, index: usize, route: Route, now: f64) {
        if let Some(timeout) = self.timeout {
            self.deadlines.push_back((now + timeout.as_secs_f64(), index, route));
        }
    }
}
