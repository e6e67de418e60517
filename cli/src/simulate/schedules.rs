//! The flags that try a Model's schedules.

use anyhow::anyhow;
use jiff::Timestamp;
use serde::Deserialize;
use weir_sim::{Schedule, Trace};

const EXAMPLE: &str = r#"{days: [Mon, Tue], start: "09:00", end: "17:00", minReplicas: 6}"#;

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
    #[arg(requires = "schedule", conflicts_with = "prometheus", value_parser = timestamp)]
    trace_start: Timestamp,
}

impl Options {
    /// A history knows its own `start`.
    pub(super) fn apply(&self, trace: Trace, start: Option<Timestamp>) -> Trace {
        trace.with_schedules(start.unwrap_or(self.trace_start), self.schedule.clone())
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

fn timestamp(text: &str) -> anyhow::Result<Timestamp> {
    text.parse()
        .map_err(|_| anyhow!("write a date, a time and an offset, such as 2026-03-02T09:00+01:00"))
}

fn schedule(text: &str) -> anyhow::Result<Schedule> {
    let Written { days, start, end, time_zone, min_replicas } = serde_saphyr::from_str(text)
        .map_err(|error| anyhow!("{error}\nWrite one schedule, such as '{EXAMPLE}'"))?;
    Ok(Schedule::new(&days, &start, &end, time_zone.as_deref(), min_replicas)?)
}
