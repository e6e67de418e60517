//! Schedules against the calendar. 2026-03-02 is a Monday.

use super::*;

const EVERY_DAY: &[&str] = &[];
const BERLIN: Option<&str> = Some("Europe/Berlin");

fn window(days: &[&str], start: &str, end: &str, zone: Option<&str>) -> [Schedule; 1] {
    [Schedule::new(days, start, end, zone, 6).unwrap()]
}

fn ahead(schedules: &[Schedule], utc: &str, lead: Duration) -> u32 {
    largest_minimum(schedules, format!("2026-{utc}Z").parse().unwrap(), lead)
}

fn at<const N: usize>(schedules: &[Schedule], utc: [&str; N]) -> [u32; N] {
    utc.map(|utc| ahead(schedules, utc, Duration::ZERO))
}

#[test]
fn a_window_includes_its_start_and_not_its_end() {
    let office = window(EVERY_DAY, "09:00", "17:00", None);
    let moments = ["03-02T08:59:59", "03-02T09:00", "03-07T16:59:59", "03-07T17:00"];
    assert_eq!(at(&office, moments), [0, 6, 6, 0]);
}

#[test]
fn a_lead_opens_a_window_early_and_does_not_close_it_early() {
    let (office, lead) = (window(&["Mon"], "00:05", "17:00", None), Duration::from_mins(8));
    let moments = ["03-01T23:56:59", "03-01T23:57", "03-02T16:59:59", "03-02T17:00"];
    assert_eq!(moments.map(|utc| ahead(&office, utc, lead)), [0, 6, 6, 0]);
}

#[test]
fn a_window_shorter_than_the_lead_is_not_skipped() {
    let minute = window(EVERY_DAY, "09:00", "09:01", None);
    assert_eq!(ahead(&minute, "03-02T08:55", Duration::from_mins(10)), 6);
}

#[test]
fn days_are_those_of_the_time_zone_in_any_letter_case() {
    let tokyo = window(&["MON", "wednesday"], "08:00", "09:00", Some("Asia/Tokyo"));
    assert_eq!(at(&tokyo, ["03-01T23:30", "03-02T23:30", "03-03T23:30"]), [6, 0, 6]);
}

#[test]
fn a_window_across_midnight_belongs_to_the_day_of_its_start() {
    let night = window(&["Fri"], "22:00", "06:00", None);
    let moments = ["03-06T05:00", "03-06T22:00", "03-07T05:59", "03-07T06:00", "03-07T22:00"];
    assert_eq!(at(&night, moments), [0, 6, 6, 0, 0]);
}

#[test]
fn whole_days_join_without_a_gap() {
    let weekend = window(&["Sat", "Sun"], "00:00", "24:00", None);
    let moments = ["03-06T23:59:59", "03-07T23:59:59.9", "03-08T00:00", "03-09T00:00"];
    assert_eq!(at(&weekend, moments), [0, 6, 6, 0]);
}

#[test]
fn a_window_follows_the_local_clock_across_its_changes() {
    let night = window(&["Sat"], "22:00", "06:00", BERLIN);
    let spring = ["03-28T20:59", "03-28T21:00", "03-29T03:59", "03-29T04:00"];
    let autumn = ["10-24T19:59", "10-24T20:00", "10-25T04:59", "10-25T05:00"];
    assert_eq!([at(&night, spring), at(&night, autumn)], [[0, 6, 6, 0]; 2]);
}

#[test]
fn a_window_in_a_skipped_or_repeated_hour_opens_once() {
    let small_hours = window(EVERY_DAY, "02:15", "02:45", BERLIN);
    assert_eq!(at(&small_hours, ["03-29T00:00", "03-29T01:00", "03-29T02:00"]), [0, 6, 0]);
    let repeated = ["10-25T00:14", "10-25T00:15", "10-25T01:00", "10-25T01:44", "10-25T01:45"];
    assert_eq!(at(&small_hours, repeated), [0, 6, 6, 6, 0]);
}

#[test]
fn the_largest_of_overlapping_minimums_holds() {
    let schedules = [("06:00", "22:00", 2), ("09:00", "10:00", 8), ("09:30", "17:00", 4)]
        .map(|(start, end, min)| Schedule::new(EVERY_DAY, start, end, None, min).unwrap());
    assert_eq!(at(&schedules, ["03-02T07:00", "03-02T09:45", "03-02T12:00"]), [2, 8, 4]);
    assert_eq!(at(&[], ["03-02T09:45"]), [0]);
}

#[test]
fn an_endless_cold_start_opens_no_window_at_any_time() {
    let monday = window(&["Mon"], "09:00", "10:00", BERLIN);
    let monday_noon = "2026-03-02T12:00Z".parse().unwrap();
    for now in [Timestamp::MIN, monday_noon, Timestamp::MAX] {
        let mut minimum = ScheduledMinimum::default();
        minimum.update(&monday, now, Duration::ZERO, Duration::MAX);
        assert_eq!(minimum.replicas(), 0, "{now}");
    }
}

#[test]
fn an_invalid_schedule_names_the_value_and_the_fix() {
    for (day, start, end, zone, expected) in [
        ("Mo", "09:00", "17:00", "UTC", r#""Mo" is not a day; use Mon"#),
        ("Mon", "9:00", "17:00", "UTC", r#"start must be a time from "00:00" to "23:59", got "9"#),
        ("Mon", "24:00", "17:00", "UTC", "start must be"),
        ("Mon", "+9:00", "17:00", "UTC", "start must be"),
        ("Mon", "09:00", "17:60", "UTC", "end must be"),
        ("Mon", "09:00", "é:00", "UTC", "end must be"),
        ("Mon", "09:00", "09:00", "UTC", "for a whole day, use"),
        ("Mon", "09:00", "17:00", "Berlin", r#""Berlin" is not a time zone; use an IANA name"#),
        ("Mon", "09:00", "17:00", "Etc/Unknown", "is not a time zone"),
    ] {
        let error = Schedule::new(&[day], start, end, Some(zone), 1).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
