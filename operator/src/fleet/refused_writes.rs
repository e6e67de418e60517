//! Writes that the API server refuses: each is reported, and waits its turn so that the others in
//! its batch go through.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_crds::Reason;

use super::conditions::Problem;
use crate::clock::Moment;
use crate::writes::{Failure, Write, WriteResult};

const RETRY_REJECTED: Duration = Duration::from_secs(10);
/// A write that fails for this long is as good as refused, as by a webhook that is down.
const LASTING: Duration = Duration::from_secs(10);
const RETRY_LASTING: Duration = Duration::from_secs(3);

/// By [`Write::purpose`].
#[derive(Default)]
pub(super) struct RefusedWrites(BTreeMap<&'static str, Refusal>);

struct Refusal {
    since: Duration,
    /// `None` while the failure may be a passing one.
    retry_at: Option<Duration>,
    message: String,
}

impl RefusedWrites {
    pub(super) fn record(&mut self, write: &Write, result: &WriteResult, now: Moment) {
        let earlier = self.0.remove(write.purpose());
        let since = earlier.map_or(now.uptime, |refusal| refusal.since);
        let (failure, wait) = match (result, write) {
            (Err(failure @ Failure::Unavailable(_)), _) => {
                (failure, (now.since(since) >= LASTING).then_some(RETRY_LASTING))
            }
            // A refused manifest is the spec's fault, which `Children` reports.
            (Ok(_), _) | (_, Write::Apply { .. }) => return,
            (Err(failure), _) => (failure, Some(RETRY_REJECTED)),
        };
        let retry_at = wait.map(|wait| now.uptime + wait);
        self.0.insert(write.purpose(), Refusal { since, retry_at, message: failure.to_string() });
    }

    /// Forgets the refusals of writes that are no longer `wanted`.
    pub(super) fn retain(&mut self, wanted: &[Write]) {
        self.0.retain(|purpose, _| wanted.iter().any(|write| write.purpose() == *purpose));
    }

    pub(super) fn must_wait(&self, purpose: &str, now: Moment) -> bool {
        self.0.get(purpose).and_then(|it| it.retry_at).is_some_and(|at| now.uptime < at)
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        self.0.iter().filter(|(_, it)| it.retry_at.is_some()).map(|(purpose, refusal)| {
            let is_scale = *purpose == Write::SCALE;
            let message = format!(
                "The API server refuses to {purpose}: {}. Weir keeps trying; check admission \
                 policies, webhooks and the chart's RBAC.",
                refusal.message.trim_end_matches('.')
            );
            (if is_scale { Reason::ScaleRefused } else { Reason::WriteRefused }, message)
        })
    }
}
