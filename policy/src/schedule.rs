//! Minimums by the clock: a Model's `spec.autoscaling.schedules`.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// For our own write, the Deployment's controller, and a start a little slower than any so far.
const SLACK: Duration = Duration::from_secs(10);
const SLACK_SHARE: f64 = 0.1;
/// A pod that waited days for a node must not keep every window open.
const LONGEST_LEAD: Duration = Duration::from_hours(1);
const DAY_NAMES: &[&str] =
    &["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A window that repeats on some days of each week, and the fewest replicas within it.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The days on which the window starts; none means every day.
    days: Vec<Weekday>,
    start: Time,
    /// On the next day, unless it is after `start`.
    end: Time,
    time_zone: TimeZone,
    min_replicas: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSchedule {
    #[error("{0:?} is not a day; use Mon, Tue, Wed, Thu, Fri, Sat or Sun")]
    Day(String),
    #[error("start must be a time from \"00:00\" to \"23:59\", got {0:?}")]
    Start(String),
    #[error("end must be a time from \"00:00\" to \"24:00\", got {0:?}")]
    End(String),
    #[error("start and end are both {0:?}; for a whole day, use \"00:00\" and \"24:00\"")]
    Empty(String),
    #[error("{0:?} is not a time zone; use an IANA name such as Europe/Berlin, or UTC")]
    TimeZone(String),
}

impl Schedule {
    /// `days` are such as `Mon` or `monday`, and none means every day. `start` and `end` are such
    /// as `09:00`, on the clocks of `time_zone`, which is UTC by default.
    pub fn new(
        days: &[impl AsRef<str>],
        start: &str,
        end: &str,
        time_zone: Option<&str>,
        min_replicas: u32,
    ) -> Result<Self, InvalidSchedule> {
        if start == end && time_of_day(start).is_some() {
            return Err(InvalidSchedule::Empty(start.to_owned()));
        }
        let zone = time_zone.unwrap_or("UTC");
        Ok(Self {
            days: days.iter().map(|day| weekday(day.as_ref())).collect::<Result<_, _>>()?,
            start: time_of_day(start).ok_or_else(|| InvalidSchedule::Start(start.to_owned()))?,
            end: time_of_day(if end == "24:00" { "00:00" } else { end })
                .ok_or_else(|| InvalidSchedule::End(end.to_owned()))?,
            // The images have no zone files.
            time_zone: (TimeZoneDatabase::bundled().get(zone).ok())
                .filter(|zone| !zone.is_unknown())
                .ok_or_else(|| InvalidSchedule::TimeZone(zone.to_owned()))?,
            min_replicas,
        })
    }

    fn overlaps(&self, from: Timestamp, until: Timestamp) -> bool {
        let date = |moment| self.time_zone.to_datetime(moment).date();
        // Yesterday's window may still be open.
        let first = date(from).yesterday().unwrap_or(Date::MIN);
        let last = date(until);
        std::iter::successors(Some(first), |day| day.tomorrow().ok())
            .take_while(|day| *day <= last)
            .filter_map(|day| self.window_on(day))
            .any(|(start, end)| start <= until && from < end)
    }

    /// A time that a change of clocks skips or repeats is read so that the window is the longer.
    fn window_on(&self, day: Date) -> Option<(Timestamp, Timestamp)> {
        if !self.days.is_empty() && !self.days.contains(&day.weekday()) {
            return None;
        }
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        let at = |day, time| self.time_zone.to_ambiguous_timestamp(DateTime::from_parts(day, time));
        Some((at(day, self.start).earlier().ok()?, at(last_day, self.end).later().ok()?))
    }
}

/// Looks one cold start ahead, so that a window's replicas are Ready when it opens.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScheduledMinimum {
    /// The uptime that we have looked ahead to. It does not go back while a schedule is in force:
    /// a pod that starts quickly shortens the lead, and must not undo the schedule that started it.
    horizon: Duration,
    replicas: u32,
}

impl ScheduledMinimum {
    /// `uptime` is the same moment as `now`, on a clock that never goes back.
    pub fn update(
        &mut self,
        schedules: &[Schedule],
        now: Timestamp,
        uptime: Duration,
        cold_start: Duration,
    ) {
        let lead = cold_start.min(LONGEST_LEAD).mul_f64(1.0 + SLACK_SHARE) + SLACK;
        let kept = if self.replicas > 0 { self.horizon } else { Duration::ZERO };
        self.horizon = kept.max(uptime + lead);
        self.replicas = largest_minimum(schedules, now, self.horizon - uptime);
    }

    /// The largest minimum of the windows that are open or about to open, or 0.
    pub fn replicas(&self) -> u32 {
        self.replicas
    }
}

fn largest_minimum(schedules: &[Schedule], now: Timestamp, lead: Duration) -> u32 {
    let until = now.checked_add(lead).unwrap_or(Timestamp::MAX);
    let open = schedules.iter().filter(|schedule| schedule.overlaps(now, until));
    open.map(|schedule| schedule.min_replicas).max().unwrap_or(0)
}

fn weekday(text: &str) -> Result<Weekday, InvalidSchedule> {
    let is_named =
        |name: &str| text.eq_ignore_ascii_case(name) || text.eq_ignore_ascii_case(&name[..3]);
    let mut days = DAY_NAMES.iter().zip(Weekday::Monday.cycle_forward());
    let day = days.find_map(|(name, day)| is_named(name).then_some(day));
    day.ok_or_else(|| InvalidSchedule::Day(text.to_owned()))
}

fn time_of_day(text: &str) -> Option<Time> {
    let number = |digits: &str| match digits.as_bytes() {
        [b'0'..=b'9', b'0'..=b'9'] => digits.parse().ok(),
        _ => None,
    };
    let (hour, minute) = text.split_once(':')?;
    Time::new(number(hour)?, number(minute)?, 0, 0).ok()
}

#[cfg(test)]
mod tests;
