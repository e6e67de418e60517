//! When a request to the hub is tried again.

use std::time::Duration;

use anyhow::{anyhow, ensure};

/// Failures in a row, with no new byte between them.
const ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The hub counts requests in windows of this length.
const RATE_WINDOW: Duration = Duration::from_secs(300);
/// Other replicas may use up the next window too.
const LONGEST_RATE_LIMIT: Duration = RATE_WINDOW.saturating_mul(2);

pub(super) enum Failure {
    Transient(anyhow::Error),
    /// With the time until the limit is reset, if the hub gave it.
    RateLimited(Option<Duration>),
    Permanent(anyhow::Error),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Permanent(anyhow!(error).context("cannot write to the cache"))
    }
}

#[derive(Default)]
pub(super) struct Retries {
    failures: u32,
    rate_limited_for: Duration,
    most_bytes: u64,
}

impl Retries {
    /// Waits until the next try, or gives up. `bytes` of the file have been kept so far.
    pub(super) async fn wait(
        &mut self,
        file: &str,
        failure: Failure,
        bytes: u64,
    ) -> anyhow::Result<()> {
        let cause = match &failure {
            Failure::Transient(error) | Failure::Permanent(error) => error.root_cause().to_string(),
            Failure::RateLimited(_) => "the hub's rate limit".into(),
        };
        let delay = self.delay(file, failure, bytes)?;
        tracing::warn!(file, error = cause, seconds = delay.as_secs_f64(), "retrying a download");
        tokio::time::sleep(delay).await;
        Ok(())
    }

    fn delay(&mut self, file: &str, failure: Failure, bytes: u64) -> anyhow::Result<Duration> {
        if bytes > self.most_bytes {
            *self = Self { most_bytes: bytes, ..Self::default() };
        }
        match failure {
            Failure::Permanent(error) => Err(error),
            Failure::Transient(error) => {
                self.failures += 1;
                let cause = error.root_cause();
                ensure!(
                    self.failures < ATTEMPTS,
                    "{file} failed {ATTEMPTS} times, last with: {cause}"
                );
                Ok(FIRST_RETRY * (1 << (self.failures - 1)))
            }
            Failure::RateLimited(reset) => {
                ensure!(
                    self.rate_limited_for < LONGEST_RATE_LIMIT,
                    "the hub has limited requests for {} minutes; set HF_TOKEN, which has a limit of its own, or let replicas share a cache",
                    LONGEST_RATE_LIMIT.as_secs() / 60
                );
                let doubling = self.rate_limited_for.min(RATE_WINDOW / 10);
                // The hub rounds its figure down to a second.
                let delay = reset.unwrap_or(doubling).min(RATE_WINDOW) + Duration::from_secs(1);
                self.rate_limited_for += delay;
                Ok(delay)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(failure: impl Fn() -> Failure, bytes: impl Iterator<Item = u64>) -> Vec<Duration> {
        let mut retries = Retries::default();
        bytes.take(1000).map_while(|bytes| retries.delay("a", failure(), bytes).ok()).collect()
    }

    #[test]
    fn a_download_is_given_up_only_when_it_stops_growing() {
        let cut = || Failure::Transient(anyhow!("cut"));
        assert_eq!(delays(cut, 1..).len(), 1000);
        assert_eq!(delays(cut, [7, 0].into_iter().cycle()).len(), 4);
    }

    #[test]
    fn a_rate_limit_is_waited_out_for_longer_than_the_hubs_window_and_not_for_ever() {
        for reset in [None, Some(0), Some(55), Some(u64::MAX)] {
            let limited = || Failure::RateLimited(reset.map(Duration::from_secs));
            let waited: Duration = delays(limited, std::iter::repeat(0)).iter().sum();
            assert!((2 * RATE_WINDOW..3 * RATE_WINDOW).contains(&waited), "{reset:?}");
        }
    }
}
