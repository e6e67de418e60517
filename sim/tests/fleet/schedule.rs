//! Traffic that doubles at 09:00, for replicas that take eight minutes to start.

use std::time::Duration;

use weir_sim::{Outcome, Scenario, Schedule};

use crate::traffic::*;

/// The trace begins at 07:00 on a Monday in Berlin.
const START: &str = "2024-01-01T06:00:00Z";
const NINE: u64 = 2 * 3600;
const TEN: u64 = 3 * 3600;
const COLD_START: u64 = 480;
const SCHEDULED: u32 = 14;

fn morning(scheduled_day: Option<&str>) -> Outcome {
    let load = |time: f64| if time >= NINE as f64 { 12.0 } else { 6.0 };
    let schedule =
        |day| Schedule::new(&[day], "09:00", "10:00", Some("Europe/Berlin"), SCHEDULED).unwrap();
    let trace = poisson(DOCUMENTS, TEN as f64, load)
        .with_schedules(START.parse().unwrap(), Vec::from_iter(scheduled_day.map(schedule)));
    let warm_up = Some(Duration::from_secs(NINE));
    weir(&trace, &with_objective(Scenario { warm_up, ..with_cold_start(COLD_START) }, |_| ()))
}

#[test]
fn a_doubling_at_nine_is_on_time_under_a_schedule_and_late_without_one() {
    let [with, without] = [Some("Mon"), None].map(morning);
    let figures = [&with, &without].map(figures);
    println!("{figures:?}");
    assert!(with.attainment == 1.0 && without.longest_wait_seconds > 60.0, "{figures:?}");
}

#[test]
fn a_schedule_begins_little_more_than_one_cold_start_early_and_says_so() {
    let outcome = morning(Some("Mon"));
    let change = outcome.changes.iter().find(|change| change.to >= SCHEDULED).unwrap();
    let lead = NINE.saturating_sub(change.second);
    assert!((COLD_START..COLD_START * 5 / 4).contains(&lead), "{change:?}");
    assert!(change.reason.as_ref().unwrap().contains("schedule"), "{change:?}");
    assert!((NINE..TEN).all(|second| size_at(&outcome, second) >= SCHEDULED));
}

#[test]
fn a_schedule_for_another_day_changes_nothing() {
    assert_eq!(morning(Some("Tue")).changes, morning(None).changes);
}
