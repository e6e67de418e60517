//! One fleet's `status.usage`, brought up to date and put in the units of a bill.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use weir_crds::{Cost, Scalable, Timeline, Usage, UsageTotals};

pub(super) const HOUR: f64 = 3600.0;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) kind: &'static str,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) objective: Option<String>,
    /// While Weir only observed.
    pub(super) observed: Option<Period>,
    /// While Weir set the size.
    pub(super) scaled: Option<Period>,
    pub(super) timeline: Vec<Step>,
    /// The time in which no operator kept the record. It is in none of the figures.
    pub(super) unrecorded_seconds: i64,
    /// When the record was last written, if the operator has stopped writing it.
    pub(super) stale_since: Option<Time>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Period {
    pub(super) seconds: i64,
    pub(super) measured: Hours,
    /// Those that were judged against the objective, and the share of them that met it.
    pub(super) requests: f64,
    pub(super) attainment: Option<f64>,
    /// Under Weir. Absent if none of the time was forecast.
    pub(super) predicted: Option<Hours>,
    /// While Weir observed: the time that was forecast. For the rest, `predicted` repeats `measured`.
    pub(super) forecast_seconds: Option<i64>,
    /// The part of that in which the cold start was assumed.
    pub(super) assumed_cold_start_seconds: i64,
    /// One that has room for the demand of the busiest minute, and no margin.
    pub(super) fixed_fleet: Option<Hours>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hours {
    pub(super) replica_hours: f64,
    pub(super) gpu_hours: f64,
    pub(super) mean_replicas: f64,
    pub(super) cold_starts: i64,
}

/// Mean replicas over a stretch of time.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Step {
    pub(super) seconds: i64,
    pub(super) measured: f64,
    pub(super) predicted: Option<f64>,
}

impl Report {
    pub(super) fn new(fleet: Scalable, now: Timestamp) -> Self {
        let mut usage = fleet.status().and_then(|status| status.usage.clone());
        let stale_since =
            usage.as_ref().filter(|it| it.is_stale(&Time(now))).map(|it| it.until.clone());
        usage.iter_mut().for_each(|usage| usage.advance(Time(now)));
        let (key, usage) = (fleet.key(), usage.as_ref());
        let most = fleet.autoscaling().map(|spec| f64::from(spec.max_replicas));
        Self {
            kind: fleet.kind(),
            namespace: key.namespace,
            name: key.name,
            objective: fleet.objective().map(ToString::to_string),
            observed: usage.and_then(|usage| Period::new(usage.observed?, None)),
            scaled: usage.and_then(|usage| Period::new(usage.scaled?, most)),
            timeline: usage.map(steps).unwrap_or_default(),
            unrecorded_seconds: usage.map_or(0, |usage| usage.unrecorded_seconds),
            stale_since,
        }
    }
}

impl Period {
    /// A fixed fleet is compared only under a maximum, and is no larger.
    fn new(totals: UsageTotals, most_replicas: Option<f64>) -> Option<Self> {
        let UsageTotals { seconds, used, predicted, requests, missed, peak_demand, .. } = totals;
        let hours = |cost: Cost| Hours {
            replica_hours: cost.replica_seconds as f64 / HOUR,
            gpu_hours: cost.gpu_seconds as f64 / HOUR,
            mean_replicas: cost.replica_seconds as f64 / seconds as f64,
            cold_starts: cost.cold_starts,
        };
        let fixed_fleet = most_replicas.filter(|_| peak_demand > 0.0).map(|most| {
            let mean_replicas = peak_demand.ceil().min(most);
            let replica_hours = mean_replicas * seconds as f64 / HOUR;
            let gpus_each = used.gpu_seconds as f64 / used.replica_seconds.max(1) as f64;
            Hours {
                replica_hours,
                gpu_hours: replica_hours * gpus_each,
                mean_replicas,
                cold_starts: 0,
            }
        });
        (seconds > 0).then(|| Self {
            seconds,
            measured: hours(used),
            requests: requests.round(),
            attainment: (requests >= 1.0).then(|| 1.0 - missed / requests),
            predicted: predicted.filter(|_| totals.forecast_seconds > 0).map(hours),
            forecast_seconds: predicted.map(|_| totals.forecast_seconds),
            assumed_cold_start_seconds: totals.assumed_cold_start_seconds,
            fixed_fleet,
        })
    }
}

fn steps(Usage { timeline, observed, .. }: &Usage) -> Vec<Step> {
    let has_forecast = observed.is_some_and(|totals| totals.forecast_seconds > 0);
    let Timeline { step_seconds, last_step_seconds, used, predicted } = timeline;
    let step = |(index, replica_seconds): (usize, &i64)| {
        let seconds = if index + 1 == used.len() { *last_step_seconds } else { *step_seconds };
        let mean = |total: &i64| *total.max(&0) as f64 / seconds.max(1) as f64;
        Step {
            seconds,
            measured: mean(replica_seconds),
            predicted: predicted.get(index).filter(|_| has_forecast).map(mean),
        }
    };
    used.iter().enumerate().filter(|_| timeline.is_well_formed()).map(step).collect()
}
