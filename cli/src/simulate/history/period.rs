//! The stretch of time that is read.

use std::fmt;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;

const LONGEST_DAYS: i64 = 31;

#[derive(clap::Args)]
#[group(id = "period")]
pub(super) struct Options {
    /// Where the history begins: a timestamp, or so long before its end
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = moment)]
    #[arg(conflicts_with = "trace")]
    since: Moment,
    /// Where it ends: a timestamp, or so long ago [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "trace")]
    until: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Moment {
    At(Timestamp),
    Earlier(Duration),
}

impl Moment {
    fn second(self, latest: i64) -> i64 {
        match self {
            Self::At(time) => time.as_second(),
            Self::Earlier(by) => latest.saturating_sub_unsigned(by.as_secs()).max(0),
        }
    }
}

fn moment(text: &str) -> anyhow::Result<Moment> {
    let earlier = |_| humantime::parse_duration(text).map(Moment::Earlier);
    (text.parse().map(Moment::At).or_else(earlier))
        .map_err(|_| anyhow!("write a duration such as 36h, or a time such as 2026-03-02T09:00Z"))
}

impl Options {
    pub(super) fn period(&self, now: Timestamp) -> anyhow::Result<Period> {
        let until = self.until.map_or(now.as_second(), |until| until.second(now.as_second()));
        let period = Period { from: self.since.second(until), until };
        ensure!(period.seconds() > 0, "--since must be earlier than --until");
        ensure!(
            period.seconds() <= LONGEST_DAYS * 86_400,
            "a history may span {LONGEST_DAYS} days; shorten --since"
        );
        Ok(period)
    }
}

/// In Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Period {
    pub from: i64,
    pub until: i64,
}

impl Period {
    pub(super) fn seconds(self) -> i64 {
        self.until - self.from
    }

    pub(super) fn timestamps(self) -> [Timestamp; 2] {
        [self.from, self.until].map(|second| Timestamp::from_second(second).unwrap_or_default())
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [from, until] = self.timestamps();
        write!(f, "from {from} to {until}")
    }
}
