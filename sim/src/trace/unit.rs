//! The unit of a column of times that are numbers. It is stated, or inferred and reported, or
//! asked for.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

/// Each with its number in a second, and its names, the whole word first.
const UNITS: [(TimeUnit, f64, &[&str]); 4] = [
    (TimeUnit::Seconds, 1.0, &["seconds", "s", "sec", "secs"]),
    (TimeUnit::Milliseconds, 1e3, &["milliseconds", "ms", "millis"]),
    (TimeUnit::Microseconds, 1e6, &["microseconds", "us", "µs", "micros"]),
    (TimeUnit::Nanoseconds, 1e9, &["nanoseconds", "ns", "nanos"]),
];
/// From 2001 to 2286, in seconds.
const UNIX_TIMES: std::ops::Range<f64> = 1e9..1e10;

impl TimeUnit {
    pub(super) fn per_second(self) -> f64 {
        UNITS[self as usize].1
    }

    /// That of a name such as `seconds`, `arrival_ms`, `Time (s)` or `offsetMillis`.
    pub(super) fn in_name(name: &str) -> Option<Self> {
        let word = name.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())?;
        let in_camel_case = || {
            let last = &word[word.rfind(char::is_uppercase)?..];
            last.parse().ok().filter(|_| last.len() > 1)
        };
        word.parse().ok().or_else(in_camel_case)
    }
}

impl FromStr for TimeUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
        let found = UNITS.iter().find(|(.., names)| is_named(names));
        found.map(|(unit, ..)| *unit).ok_or_else(|| "choose s, ms, us or ns".to_owned())
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(UNITS[*self as usize].2[0])
    }
}

/// A published format whose times count from its beginning.
#[derive(Debug, PartialEq)]
pub(super) struct Format {
    title: &'static str,
    /// Of its time and its prompt, without case or punctuation.
    names: [&'static str; 2],
    unit: TimeUnit,
    /// Other traces borrow its names for seconds, and are known by their fractions.
    is_whole: bool,
}

const FORMATS: [Format; 3] = [
    Format::new("Mooncake", ["timestamp", "inputlength"], TimeUnit::Milliseconds, true),
    Format::new("BurstGPT", ["timestamp", "requesttokens"], TimeUnit::Seconds, false),
    Format::new("Vidur", ["arrivedat", "numprefilltokens"], TimeUnit::Seconds, false),
];

impl Format {
    const fn new(
        title: &'static str,
        names: [&'static str; 2],
        unit: TimeUnit,
        is_whole: bool,
    ) -> Self {
        Self { title, names, unit, is_whole }
    }

    pub(super) fn with_names(names: [&str; 2]) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.names == names)
    }
}

/// What is known of the unit before the cells are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UnitHint {
    /// By the user, or by the column's name.
    Stated(TimeUnit),
    Format(&'static Format),
    None,
}

impl UnitHint {
    /// The unit of these times and, unless it was stated, the reason to think so.
    pub(super) fn unit(self, times: &[f64]) -> Option<(TimeUnit, Option<String>)> {
        let is_unix = |unit: &TimeUnit| {
            times.iter().all(|time| UNIX_TIMES.contains(&(time / unit.per_second())))
        };
        match (self, UNITS.map(|(unit, ..)| unit).into_iter().find(is_unix)) {
            (Self::Stated(unit), _) => Some((unit, None)),
            (_, Some(unit)) => Some((unit, Some("since it has the size of Unix time".to_owned()))),
            (Self::Format(format), _)
                if !format.is_whole || times.iter().all(|time| time.fract() == 0.0) =>
            {
                Some((format.unit, Some(format!("as in {}'s traces", format.title))))
            }
            _ => None,
        }
    }
}
