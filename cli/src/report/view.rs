//! A report as text. Each row says whether it was measured.

use std::time::Duration;

use weir_crds::Usage;

use super::figures::{Hours, Period, Report, Step};
use crate::table::{cells, percent, table};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_BARS: usize = 60;

pub(super) fn text(report: &Report) -> String {
    let mut text = format!("{} {}/{}\n", report.kind, report.namespace, report.name);
    if report.observed.is_none() && report.scaled.is_none() {
        return text + "\nNothing has been counted yet. Is the operator running?\n";
    }
    if let Some(since) = &report.stale_since {
        text += &format!(
            "\nThis record is stale: it was last written at {}. Is the operator running?",
            since.0
        );
    }
    if report.unrecorded_seconds > 0 {
        text += &format!(
            "\nNo operator kept the record for {}, which is left out below.\n",
            span(report.unrecorded_seconds)
        );
    }
    let periods = [("Observed", &report.observed), ("Scaled by Weir", &report.scaled)];
    for (title, period) in periods.iter().filter_map(|(title, it)| Some((title, it.as_ref()?))) {
        text += &format!("\n{title} for {}\n", span(period.seconds));
        text += &table(&rows(period), "  ");
        text += &comparison(period);
    }
    text += &format!("\nReplicas over the last {}\n", span(total_seconds(&report.timeline)));
    text += &bars(&report.timeline);
    let objective = report.objective.as_ref();
    text + &objective.map_or_else(
        || "\nAttainment needs spec.autoscaling.objective.\n".to_owned(),
        |objective| format!("\nThe objective is {objective}.\n"),
    )
}

fn rows(period: &Period) -> Vec<Vec<String>> {
    let row = |title: &str, hours: Hours, attainment: &str| {
        let Hours { replica_hours, gpu_hours, mean_replicas, cold_starts } = hours;
        let [replicas, gpus, mean] =
            [replica_hours, gpu_hours, mean_replicas].map(|number| format!("{number:.2}"));
        cells([title, &replicas, &gpus, &mean, &cold_starts.to_string(), attainment])
    };
    let attainment = period.attainment.map_or("unknown".to_owned(), |share| {
        format!("{:.2}% of {} requests", percent(share), period.requests)
    });
    let header = ["", "REPLICA-HOURS", "GPU-HOURS", "MEAN REPLICAS", "COLD STARTS", "ATTAINMENT"];
    let mut rows = vec![cells(header), row("What ran (measured)", period.measured, &attainment)];
    rows.extend(period.predicted.map(|it| row("Under Weir (predicted)", it, "not predicted")));
    rows.extend(period.fixed_fleet.map(|it| row("A fixed fleet (predicted)", it, "not predicted")));
    rows
}

fn comparison(period: &Period) -> String {
    let ran = period.measured.replica_hours;
    match (period.predicted, period.fixed_fleet) {
        (Some(weir), _) if ran > 0.0 => format!(
            "  Weir would have used {} than what ran. That is the measured demand, replayed on a\n  \
             simulated fleet with {}.\n  The gateway's queue counts only while it was in use.\n{}",
            difference(weir.replica_hours, ran),
            cold_start(period),
            unknown_demand(period)
        ),
        (None, _) if period.forecast_seconds.is_some() => {
            "  Nothing is predicted: no pod could be read, or the workload was missing.\n"
                .to_owned()
        }
        (_, Some(fixed)) => format!(
            "  Weir used {} than a fixed fleet with room for the busiest minute and no margin.\n",
            difference(ran, fixed.replica_hours)
        ),
        _ => String::new(),
    }
}

fn cold_start(period: &Period) -> String {
    let assumed = format!("an assumed cold start of {} s", Usage::ASSUMED_COLD_START_SECONDS);
    match period.assumed_cold_start_seconds {
        ..=0 => "the measured cold start".to_owned(),
        all if Some(all) == period.forecast_seconds => assumed,
        part => format!("{assumed} for {} and otherwise the measured one", span(part)),
    }
}

fn unknown_demand(period: &Period) -> String {
    match period.seconds.saturating_sub(period.forecast_seconds.unwrap_or(0)) {
        ..=0 => String::new(),
        rest => format!(
            "  For {} demand was unknown, and the prediction only repeats what ran.\n",
            span(rest)
        ),
    }
}

fn difference(ours: f64, other: f64) -> String {
    let percent = (ours / other - 1.0) * 100.0;
    format!("{:.0}% {}", percent.abs(), if percent > 0.0 { "more" } else { "less" })
}

fn bars(timeline: &[Step]) -> String {
    let series = |value: fn(&Step) -> Option<f64>| -> Option<Vec<f64>> {
        let mean = |steps: &[Step]| {
            let each = steps.iter().map(|step| Some(value(step)? * step.seconds as f64));
            Some(each.sum::<Option<f64>>()? / total_seconds(steps).max(1) as f64)
        };
        timeline.chunks(timeline.len().div_ceil(MOST_BARS).max(1)).map(mean).collect()
    };
    let both =
        [("ran", series(|step| Some(step.measured))), ("Weir", series(|step| step.predicted))];
    let highest = |means: &[f64]| means.iter().copied().fold(0.0, f64::max);
    let top = both.iter().flat_map(|(_, means)| means).map(|it| highest(it)).fold(1.0, f64::max);
    let line = |(title, means): &(&str, Option<Vec<f64>>)| {
        let means = means.as_ref()?;
        let bar = |mean: &f64| BARS[(mean / top * (BARS.len() - 1) as f64).ceil() as usize];
        let bars: String = means.iter().map(bar).collect();
        Some(format!("  {title:4}  {bars}  up to {:.1}\n", highest(means)))
    };
    both.iter().filter_map(line).collect()
}

pub(super) fn total_seconds(timeline: &[Step]) -> i64 {
    timeline.iter().map(|step| step.seconds).sum()
}

/// To the minute, past the first hour.
fn span(seconds: i64) -> String {
    let seconds = seconds.max(0) as u64;
    let rounded = if seconds < 3600 { seconds } else { seconds / 60 * 60 };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use weir_crds::{Autoscaler, Scalable};

    use super::*;

    /// At 02:00.
    fn report(usage: Value) -> Report {
        let autoscaler: Autoscaler = serde_json::from_value(json!({
            "metadata": {"namespace": "team", "name": "chat"},
            "spec": {"scaleTargetRef": {"name": "vllm"},
                     "autoscaling": {"maxReplicas": 8, "objective": {"timeToFirstToken": "5s"}}},
            "status": {"usage": usage},
        }))
        .unwrap();
        Report::new(Scalable::Autoscaler(&autoscaler), "2026-01-01T02:00:00Z".parse().unwrap())
    }

    fn observed() -> Value {
        json!({
            "until": "2026-01-01T01:50:00Z",
            "current": {"replicas": 4, "gpus": 8},
            "predicted": {"replicas": 1, "gpus": 2},
            "isForecast": true,
            "observed": {
                "seconds": 6600, "forecastSeconds": 6600, "requests": 2000, "missed": 10,
                "used": {"replicaSeconds": 26400, "gpuSeconds": 52800},
                "predicted": {"replicaSeconds": 13800, "gpuSeconds": 27600, "coldStarts": 3},
            },
            "timeline": {"stepSeconds": 1800, "lastStepSeconds": 1200,
                         "used": [7200, 7200, 7200, 4800], "predicted": [7200, 3600, 1800, 1200]},
        })
    }

    #[test]
    fn what_ran_stands_beside_the_prediction_and_both_reach_to_now() {
        let expected = "\
Autoscaler team/chat

Observed for 2h
                          REPLICA-HOURS  GPU-HOURS  MEAN REPLICAS  COLD STARTS  ATTAINMENT
  What ran (measured)     8.00           16.00      4.00           0            99.50% of 2000 requests
  Under Weir (predicted)  4.00           8.00       2.00           3            not predicted
  Weir would have used 50% less than what ran. That is the measured demand, replayed on a
  simulated fleet with the measured cold start.
  The gateway's queue counts only while it was in use.

Replicas over the last 2h
  ran   ████  up to 4.0
  Weir  █▄▂▂  up to 4.0

The objective is 99% with a first token within 5s.
";
        assert_eq!(text(&report(observed())), expected);
    }

    #[test]
    fn a_record_that_no_operator_keeps_is_called_stale_and_stops_growing() {
        let mut usage = observed();
        usage["until"] = "2025-12-25T01:45:00Z".into();
        let text = text(&report(usage));
        assert!(text.contains("stale: it was last written at 2025-12-25T01:45:00Z"), "{text}");
        assert!(text.contains("No operator kept the record for 7days,"), "{text}");
        assert!(text.contains("Observed for 2h 5m\n"), "{text}");
    }

    #[test]
    fn time_that_was_not_forecast_and_an_assumed_cold_start_are_told() {
        let told = |forecast: i64, assumed: i64| {
            let mut usage = observed();
            usage["isForecast"] = false.into();
            usage["observed"]["forecastSeconds"] = forecast.into();
            usage["observed"]["assumedColdStartSeconds"] = assumed.into();
            text(&report(usage))
        };
        let none = told(0, 0);
        assert!(none.contains("Nothing is predicted") && !none.contains("Weir"), "{none}");
        assert!(told(1800, 0).contains("For 1h 30m demand was unknown"));
        let assumed = told(1800, 1800);
        assert!(assumed.contains("with an assumed cold start of 60 s."), "{assumed}");
        assert!(told(1800, 300).contains("of 60 s for 5m and otherwise the measured one"));
    }

    #[test]
    fn a_scaled_fleet_is_compared_with_a_fixed_one_for_its_busiest_minute() {
        let text = text(&report(json!({
            "until": "2026-01-01T01:50:00Z",
            "current": {"replicas": 3, "gpus": 3},
            "scaled": {"seconds": 3000, "peakDemand": 4.2,
                       "used": {"replicaSeconds": 9000, "gpuSeconds": 9000}},
            "timeline": {"stepSeconds": 60},
        })));
        assert!(text.contains("A fixed fleet (predicted)  5.00           5.00"), "{text}");
        assert!(text.contains("Weir used 40% less than a fixed fleet"), "{text}");
    }

    #[test]
    fn the_plot_has_both_lines_and_a_fleet_without_a_status_has_neither() {
        let svg = crate::report::plot::svg(&[&report(observed())]).unwrap();
        assert!(svg.contains("What ran (measured)") && svg.contains("Under Weir (predicted)"));
        assert!(text(&report(Value::Null)).contains("Nothing has been counted yet"));
    }
}
