//! Rebuilds a fleet's traffic, and fits its replica, from the samples that Prometheus kept.
//!
//! ```text
//! Series ─► scrapes ─► adapter ─► Recorder ─► History ─► Traffic ─► Fit
//! ```
//!
//! Each stored scrape goes through the adapter that reads a live one.

mod buckets;
mod fit;
mod names;
mod recorder;
mod regression;
mod scrape;
#[cfg(test)]
mod tests;
mod timeline;
mod traffic;

pub use buckets::sum_histograms;
pub use fit::{Fit, FitError};
pub use names::Names;
pub use recorder::Recorder;
pub use scrape::{Labels, Series};
pub use traffic::Traffic;

use fit::Observations;
use timeline::Timeline;

/// What a fleet's scrapes showed. Times are Unix seconds.
pub struct History {
    /// The usual time between two scrapes of a pod.
    pub scrape_seconds: f64,
    pub pods: usize,
    /// Times that a pod's counters went back.
    pub restarts: usize,
    /// The metric of steps, if the history lacks it. Steps are then estimated from gauges.
    pub missing_steps: Option<&'static str>,
    /// When pods appeared that were not there at the beginning.
    starts: Vec<f64>,
    timeline: Timeline,
    observations: Observations,
}

/// The replicas that ran in some period. A pod counts from its first scrape to its last.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    pub replica_seconds: f64,
    pub first_replicas: u32,
    pub most_replicas: u32,
    pub starts: usize,
    /// Those of `replica_seconds` in which scrapes are missing.
    pub gap_seconds: f64,
    /// Time without any replica.
    pub empty_seconds: f64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    #[error("no pod was scraped twice in this period")]
    NoScrapes,
    #[error("it has no {}; see that no relabelling rule drops metrics", .0.join(" and no "))]
    MissingMetrics(Vec<String>),
    #[error(
        "the counters go back at {restarts} of {scrapes} scrapes, as when a Service is scraped; \
         Prometheus must scrape each pod"
    )]
    MixedPods { restarts: usize, scrapes: usize },
    #[error("it has over {0} pods; choose a shorter period")]
    TooManyPods(usize),
    #[error("it has {found} requests, and at least {needed} are needed")]
    TooFewRequests { found: u64, needed: u64 },
    #[error("it has {found} requests, and at most {most} are simulated; choose a shorter period")]
    TooManyRequests { found: u64, most: u64 },
    #[error("its traffic lasts {found:.0} s, and at least {needed:.0} s are needed (ten scrapes)")]
    TooShort { found: f64, needed: f64 },
}

impl History {
    pub fn usage(&self, from: f64, until: f64) -> Usage {
        let starts = self.starts.iter().filter(|time| (from..until).contains(time)).count();
        Usage { starts, ..self.timeline.usage(from, until) }
    }
}
