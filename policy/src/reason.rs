//! A decision's reason, in words that someone on call can check against the dashboard.

use std::cmp::Ordering;

use crate::plan::{Plan, Risk};
use crate::queue::Queue;
use crate::surge::Need;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Plan(Plan),
    Backlog(Need),
    Wake,
    Idle { seconds: f64 },
}

impl Cause {
    /// Why the fleet goes `from` one size `to` another, where without limits it would be `size`.
    pub(crate) fn explain(
        self,
        size: u32,
        from: u32,
        to: u32,
        queue: &Queue,
        cold_start: f64,
    ) -> String {
        let limit = match size.cmp(&to) {
            Ordering::Equal => return format!("{}.", self.sentences(queue, cold_start)),
            Ordering::Greater => "maxReplicas",
            Ordering::Less => "minReplicas",
        };
        match size.cmp(&from) == to.cmp(&from) {
            true => format!("{}; {limit} is {to}.", self.sentences(queue, cold_start)),
            false => format!("{limit} is {to}."),
        }
    }

    fn sentences(self, queue: &Queue, cold_start: f64) -> String {
        let state = describe(queue);
        match self {
            Self::Plan(Plan { level, forecast, size, margin_for, .. }) => format!(
                "Demand is {level:.1} replicas and may be {forecast:.1} after a cold start of \
                 {cold_start:.0} s; with a margin for {}, the plan is {size:.1}. {state}",
                name(margin_for)
            ),
            Self::Backlog(Need { standing: true, seconds, .. }) => {
                format!("{state}. After {seconds:.0} s the queue is still not falling")
            }
            Self::Backlog(Need { rate: Some(rate), work_left: Some(left), .. }) => format!(
                "{state}. Work is arriving for {rate:.1} replicas, and {left:.0} replica-seconds \
                 of it will still be waiting after a cold start of {cold_start:.0} s"
            ),
            Self::Backlog(_) => format!("{state}. The rate of arrival is still being measured"),
            Self::Wake => format!("A request is waiting and there is no replica. {state}"),
            Self::Idle { seconds } => format!("No request has come for {seconds:.0} s"),
        }
    }
}

fn name(risk: Risk) -> &'static str {
    match risk {
        Risk::Noise => "noise",
        Risk::Drift => "drift",
        Risk::Bursts => "bursts",
    }
}

fn describe(queue: &Queue) -> String {
    let Queue { tokens, wait_seconds, pressure, .. } = queue;
    let target = match (queue.target_tokens, queue.target_seconds) {
        (Some(tokens), Some(seconds)) => format!("{tokens:.0} tokens a replica, or {seconds:.1} s"),
        (Some(tokens), None) => format!("{tokens:.0} tokens a replica"),
        (None, seconds) => format!("{:.1} s", seconds.unwrap_or(0.0)),
    };
    let side = if *pressure > 1.0 { "over" } else { "within" };
    match tokens {
        0.0 => "There are 0 tokens in queue".to_owned(),
        _ => format!(
            "{tokens:.0} tokens in queue mean a wait of {wait_seconds:.1} s, {side} the target of {target}"
        ),
    }
}
