//! A decision's reason: the numbers from which its size follows, in words for someone on call.

use std::cmp::Ordering;
use std::time::Duration;

use crate::backlog::{Basis, ReplicaNeed};
use crate::flex::FlexNeed;
use crate::planner::Plan;
use crate::queue::Queue;
use crate::{Settings, Target, sizing};

const MILLISECOND: f64 = Duration::from_millis(1).as_secs_f64();

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Plan(Plan),
    Backlog { need: ReplicaNeed, cold_start: f64 },
    Wake,
    Idle { seconds: f64 },
}

impl Cause {
    /// Why the fleet goes `from` one size `to` another, where without limits it would be `size`.
    /// That includes `stand_ins` for ejected replicas.
    pub(crate) fn explain(
        self,
        size: u32,
        stand_ins: u32,
        from: u32,
        to: u32,
        queue: &Queue,
        settings: &Settings,
    ) -> String {
        let mut sentences = self.sentences(size.saturating_sub(stand_ins), queue);
        if stand_ins > 0 {
            sentences += &format!(". Ejected replicas add {stand_ins}");
        }
        let limit = match size.cmp(&to) {
            Ordering::Equal => return format!("{sentences}."),
            Ordering::Less if settings.scheduled_replicas > settings.min_replicas => {
                "A schedule's minReplicas"
            }
            Ordering::Less => "minReplicas",
            Ordering::Greater => "maxReplicas",
        };
        match size.cmp(&from) == to.cmp(&from) {
            true => format!("{sentences}. {limit} is {to}."),
            false => format!("{limit} is {to}."),
        }
    }

    fn sentences(self, size: u32, queue: &Queue) -> String {
        let state = describe(queue);
        match self {
            Self::Plan(plan @ Plan { hold_seconds, peak, margin, is_cautious, sustained, .. }) => {
                let (exact, tolerance) = (plan.replicas(), sizing::tolerance(plan.replicas()));
                let rounding = match f64::from(size) {
                    size if size <= exact.round().max(1.0) => String::new(),
                    size if size <= exact + tolerance => {
                        format!(", and the size may be up to {tolerance:.2} above that")
                    }
                    _ => format!(", but fewer would be full at a demand of {sustained:.2}"),
                };
                if let Some(FlexNeed { flex, others, backlog }) =
                    plan.for_flex.filter(|_| !is_cautious)
                {
                    return format!(
                        "Flex work averages {flex:.2} replicas and the rest {others:.2}. With \
                         {backlog:.2} for the flex requests that wait, that makes {exact:.2}{rounding}"
                    );
                }
                // Or a margin just below zero would read -0.00.
                let margin = if margin.abs() < crate::tuning::NOISE / 2.0 { 0.0 } else { margin };
                let why = match is_cautious {
                    true => "kept for a jump in demand",
                    false => "which has done best on recent traffic",
                };
                format!(
                    "Demand peaked at {peak:.2} replicas in the last {hold_seconds:.0} s. With a \
                     margin of {margin:.2} replicas, {why}, that makes {exact:.2}{rounding}. {state}"
                )
            }
            Self::Backlog { need: ReplicaNeed { replicas, basis }, cold_start } => match basis {
                Basis::Work { rate, work_left, exact } => format!(
                    "{state}. Demand is {rate:.2} replicas, and {work_left:.0} replica-seconds of \
                     work will still wait after a cold start of {cold_start:.0} s. Serving both \
                     takes {exact:.2}"
                ),
                Basis::Tokens => format!("{state}. Sharing them takes {replicas} replicas"),
                Basis::OneMore => format!("{state}, so one replica is added"),
                Basis::Requests => format!(
                    "{state}. They are {:.0} requests, and each gets a new replica",
                    queue.requests.max(1.0).ceil()
                ),
            },
            Self::Wake => format!("A request is waiting and there is no replica. {state}"),
            Self::Idle { seconds } => format!("No request has come for {seconds:.0} s"),
        }
    }
}

/// Compares the queue with its target in the target's own unit.
fn describe(queue: &Queue) -> String {
    let Queue { tokens, wait_seconds, pressure, target, ready, .. } = *queue;
    // Rounded away from the target, so that the number agrees with the word.
    let (side, round): (_, fn(f64) -> f64) =
        if pressure > 1.0 { ("over", f64::ceil) } else { ("within", f64::floor) };
    match target {
        _ if tokens == 0.0 && pressure <= 1.0 => "There are 0 tokens in queue".to_owned(),
        Target::QueueDelay(delay) => format!(
            "There are {tokens:.0} tokens in queue and a wait of {:.3} s, {side} the target of {} s",
            round(wait_seconds / MILLISECOND) * MILLISECOND,
            Duration::from_millis(delay.as_millis() as u64).as_secs_f64()
        ),
        Target::TokensInQueue(each) => format!(
            "There are {tokens:.0} tokens in queue, or {:.0} for each replica, {side} the target \
             of {each:.0}",
            round(tokens / ready)
        ),
    }
}
