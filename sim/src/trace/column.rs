//! A column whose spelling shows only when all of it has been read.
//!
//! `4.808` and `01/02/2024` can each be read in two ways. Every cell is read in both, and the
//! other cells rule one out. If they do not, and it matters, the file is refused.

use super::{Flaw, LONGEST_SPAN_DAYS, MOST_TOKENS, dates, numbers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Tokens,
    Seconds,
    Milliseconds,
    /// Dates, or Unix time in any unit.
    Timestamp,
}

pub(super) struct Column {
    name: String,
    kind: Kind,
    /// `1.234` is a fraction unless the file shows otherwise, as it is in JSON and plain CSV.
    prefers_point: bool,
    /// Counts of tokens, up to the first that is not plain digits. A week has 30 million.
    plain: Vec<u32>,
    /// The English reading of the rest and the continental one, while each is possible.
    readings: [Option<Vec<f64>>; 2],
    /// The first cell at which they part.
    doubt: Option<(u64, String)>,
    /// The least and the greatest value, and their lines.
    extremes: [(f64, u64); 2],
}

impl Column {
    pub(super) fn new(name: &str, kind: Kind, prefers_point: bool) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            prefers_point,
            plain: Vec::new(),
            readings: [Some(Vec::new()), Some(Vec::new())],
            doubt: None,
            extremes: [(f64::INFINITY, 0), (f64::NEG_INFINITY, 0)],
        }
    }

    pub(super) fn push(&mut self, cell: &str, line: u64) -> Result<(), Flaw> {
        if self.kind == Kind::Tokens
            && self.readings.iter().flatten().all(Vec::is_empty)
            && let Ok(tokens @ ..=MOST_TOKENS) = cell.parse()
        {
            self.plain.push(tokens);
            return Ok(());
        }
        self.push_spelled(cell, line)
    }

    fn push_spelled(&mut self, cell: &str, line: u64) -> Result<(), Flaw> {
        let values = self.read(cell);
        for (reading, value) in self.readings.iter_mut().zip(values) {
            match (reading.as_mut(), value) {
                (Some(values), Some(value)) => values.push(value),
                _ => *reading = None,
            }
        }
        match &self.readings {
            [None, None] => return Err(self.refuse(cell, line, values != [None; 2])),
            [Some(a), Some(b)] if self.doubt.is_none() => {
                // Times matter only as differences: on one day, its spelling is of no account.
                let shift = if self.kind == Kind::Tokens { 0.0 } else { a[0] - b[0] };
                if (a[a.len() - 1] - b[b.len() - 1] - shift).abs() > 1e-3 {
                    self.doubt = Some((line, cell.to_owned()));
                }
            }
            _ => {}
        }
        if let Some(value) = values[0].or(values[1]) {
            let [least, greatest] = &mut self.extremes;
            *least = if value < least.0 { (value, line) } else { *least };
            *greatest = if value > greatest.0 { (value, line) } else { *greatest };
        }
        Ok(())
    }

    fn read(&mut self, cell: &str) -> [Option<f64>; 2] {
        if self.kind != Kind::Tokens && cell.contains(':') {
            self.prefers_point = false;
            return dates::parse(cell);
        }
        [('.', &self.readings[0]), (',', &self.readings[1])].map(|(mark, possible)| {
            possible.as_ref()?;
            let number = numbers::parse(cell, mark)?;
            match self.kind {
                Kind::Tokens => (number.fract() == 0.0
                    && (0.0..=MOST_TOKENS.into()).contains(&number))
                .then_some(number),
                Kind::Seconds => Some(number),
                Kind::Milliseconds => unix_seconds(number).or(Some(number / 1e3)),
                Kind::Timestamp => unix_seconds(number),
            }
        })
    }

    fn refuse(&self, cell: &str, line: u64, readable_alone: bool) -> Flaw {
        let complaint = match self.kind {
            _ if cell.is_empty() => {
                let problem = format!("{} is missing; fill it in or delete the row", self.name);
                return Flaw { line, problem };
            }
            _ if readable_alone => "is spelled differently from the rows above it",
            Kind::Tokens => "is not a whole number of tokens from 0 to 100,000,000",
            Kind::Timestamp if numbers::parse(cell, '.').is_some() => {
                "has no clear unit; name the column `seconds` or `milliseconds`, or write dates"
            }
            _ => "is not a number, nor a date and time such as 2024-01-31 18:05:00.250",
        };
        Flaw { line, problem: format!("{} `{}` {complaint}", self.name, excerpt(cell)) }
    }

    pub(super) fn finish(self) -> Result<impl Iterator<Item = f64>, Flaw> {
        let values = match (self.readings, self.doubt) {
            ([Some(_), Some(_)], Some((line, cell))) if !self.prefers_point => {
                let fix = match cell.contains(':') {
                    true => "write dates as 2024-01-31",
                    false => {
                        "write numbers with a decimal point and no grouping, separated by commas"
                    }
                };
                let problem =
                    format!("{} `{}` can be read in two ways; {fix}", self.name, excerpt(&cell));
                return Err(Flaw { line, problem });
            }
            ([english, continental], _) => english.or(continental).unwrap_or_default(),
        };
        let bounds = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(0.0);
        let days = (bounds(f64::max) - bounds(f64::min)) / 86_400.0;
        if self.kind != Kind::Tokens && days > LONGEST_SPAN_DAYS {
            let [(_, first), (_, line)] = self.extremes;
            let problem = format!(
                "this request comes {days:.0} days after the one on line {first}, and a trace may \
                 span {LONGEST_SPAN_DAYS}; check both times and their unit"
            );
            return Err(Flaw { line, problem });
        }
        Ok(self.plain.into_iter().map(f64::from).chain(values))
    }
}

/// Unix time between 2001 and 2286 shows its unit by its size.
fn unix_seconds(number: f64) -> Option<f64> {
    [1.0, 1e3, 1e6, 1e9]
        .map(|unit| number / unit)
        .into_iter()
        .find(|time| (1e9..1e10).contains(time))
}

fn excerpt(cell: &str) -> String {
    cell.chars().take(40).flat_map(char::escape_debug).collect()
}
