//! The flags that try a Model's schedules.

use jiff::Timestamp;
use serde::Deserialize;
use weir_sim::{Schedule, Trace};

#[derive(clap::Args)]
#[group(id = "schedules")]
#[command(next_help_heading = "Schedules")]
pub(super) struct Options {
    /// One of the Model's schedules, for every policy; repeat it for several
    ///
    /// Write it as in the Model: '{days: [Mon, Tue], start: "09:00", end: "17:00", minReplicas: 6}'
    #[arg(long, value_name = "YAML", value_parser = schedule)]
    schedule: Vec<Schedule>,
    /// When the trace's first request arrives, whatever dates it has. The default is a Monday
    #[arg(long, value_name = "TIMESTAMP", default_value = "2024-01-01T00:00:00Z")]
    #[arg(requires = "schedule")]
    trace_start: Timestamp,
}

impl Options {
    pub(super) fn apply(self, trace: Trace) -> Trace {
        trace.with_schedules(self.trace_start, self.schedule)
    }
}

/// The resource's own type ignores unknown fields, which here would hide a misspelt `timeZone`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    #[serde(default)]
    days: Vec<String>,
    start: String,
    end: String,
    time_zone: Option<String>,
    min_replicas: u32,
}

fn schedule(text: &str) -> anyhow::Result<Schedule> {
    let Written { days, start, end, time_zone, min_replicas } = serde_saphyr::from_str(text)?;
    Ok(Schedule::new(&days, &start, &end, time_zone.as_deref(), min_replicas)?)
}
