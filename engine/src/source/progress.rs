//! Shows a download: a bar on a terminal, and a log line now and then elsewhere.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LOG_PERIOD: Duration = Duration::from_secs(5);

/// The bytes of all the files that have been started.
pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub(super) fn expect(&self, bytes: u64) {
        self.0.inc_length(bytes);
    }

    pub(super) fn add(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    pub(super) fn subtract(&self, bytes: u64) {
        self.0.dec(bytes);
    }

    pub(super) async fn log(&self) -> Infallible {
        loop {
            tokio::time::sleep(LOG_PERIOD).await;
            if self.0.is_hidden() {
                let (mib, of_mib) = (self.0.position() >> 20, self.0.length().map(|it| it >> 20));
                tracing::info!(mib, of_mib, "downloading");
            }
        }
    }
}
