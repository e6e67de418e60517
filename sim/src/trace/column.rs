//! A column whose spelling shows only when all of it has been read.
//!
//! `4.808` and `01/02/2024` can each be read in two ways. Every cell is read in both, and the
//! other cells rule one out. If they do not, and it matters, the file is refused.

use super::unit::{TimeUnit, UnitHint};
use super::{LONGEST_SPAN_DAYS, MOST_TOKENS, TextError, dates, excerpt, numbers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Tokens,
    /// Dates, or numbers.
    Time(UnitHint),
}

pub(super) struct Column {
    name: String,
    kind: Kind,
    /// `1.234` is a fraction unless the file shows otherwise, as it is in JSON and plain CSV.
    prefers_point: bool,
    /// Whether the times are dates, as the first shows.
    has_dates: Option<bool>,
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
            has_dates: None,
            plain: Vec::new(),
            readings: [Some(Vec::new()), Some(Vec::new())],
            doubt: None,
            extremes: [(f64::INFINITY, 0), (f64::NEG_INFINITY, 0)],
        }
    }

    pub(super) fn push(&mut self, cell: &str, line: u64) -> Result<(), TextError> {
        if self.kind == Kind::Tokens
            && self.readings.iter().flatten().all(Vec::is_empty)
            && let Ok(tokens @ ..=MOST_TOKENS) = cell.parse()
        {
            self.plain.push(tokens);
            return Ok(());
        }
        self.push_spelled(cell, line)
    }

    fn push_spelled(&mut self, cell: &str, line: u64) -> Result<(), TextError> {
        let (values, is_date) = (self.read(cell), cell.contains(':'));
        if *self.has_dates.get_or_insert(is_date) != is_date {
            return Err(self.refuse(cell, line, values != [None; 2]));
        }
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
                Kind::Time(_) => Some(number),
            }
        })
    }

    fn refuse(&self, cell: &str, line: u64, readable_alone: bool) -> TextError {
        let complaint = match self.kind {
            _ if cell.is_empty() => {
                let problem = format!("{} is missing; fill it in or delete the row", self.name);
                return TextError { line, problem };
            }
            _ if readable_alone => "is spelled differently from the rows above it",
            Kind::Tokens => "is not a whole number of tokens from 0 to 100,000,000",
            _ => "is not a number, nor a date and time such as 2024-01-31 18:05:00.250",
        };
        TextError { line, problem: format!("{} `{}` {complaint}", self.name, excerpt(cell)) }
    }

    /// The times in seconds, and what was inferred of their unit.
    pub(super) fn finish_times(mut self) -> Result<(Vec<f64>, Option<String>), TextError> {
        let (mut times, [(_, first), (greatest, line)]) = (self.take_reading()?, self.extremes);
        let (unit, reason) = match self.kind {
            Kind::Time(unit_hint) if self.has_dates == Some(false) => {
                unit_hint.unit(&times).ok_or_else(|| {
                    let problem = format!(
                        "{} `{greatest}` has no clear unit; say which with --time-unit s, ms, us \
                         or ns",
                        excerpt(&self.name)
                    );
                    TextError { line, problem }
                })?
            }
            _ => (TimeUnit::Seconds, None),
        };
        times.iter_mut().for_each(|time| *time /= unit.per_second());
        let bounds = |pick: fn(f64, f64) -> f64| times.iter().copied().reduce(pick).unwrap_or(0.0);
        let days = (bounds(f64::max) - bounds(f64::min)) / 86_400.0;
        if days > LONGEST_SPAN_DAYS {
            let problem = format!(
                "this request comes {days:.0} days after the one on line {first}, and a trace may \
                 span {LONGEST_SPAN_DAYS}; check both times and their unit"
            );
            return Err(TextError { line, problem });
        }
        let name = excerpt(&self.name);
        Ok((times, reason.map(|reason| format!("{name} is read in {unit}, {reason}"))))
    }

    pub(super) fn finish(mut self) -> Result<impl Iterator<Item = f64>, TextError> {
        let spelled = self.take_reading()?;
        Ok(self.plain.into_iter().map(f64::from).chain(spelled))
    }

    fn take_reading(&mut self) -> Result<Vec<f64>, TextError> {
        match (std::mem::take(&mut self.readings), self.doubt.take()) {
            ([Some(_), Some(_)], Some((line, cell))) if !self.prefers_point => {
                let fix = match cell.contains(':') {
                    true => "write dates as 2024-01-31",
                    false => {
                        "write numbers with a decimal point and no grouping, separated by commas"
                    }
                };
                let problem =
                    format!("{} `{}` can be read in two ways; {fix}", self.name, excerpt(&cell));
                Err(TextError { line, problem })
            }
            ([english, continental], _) => Ok(english.or(continental).unwrap_or_default()),
        }
    }
}
