//! Reads traces: tables or JSON with a time, a prompt and an output for each request.

mod column;
mod dates;
mod file;
mod layout;
mod numbers;
mod rows;
mod unit;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use weir_policy::Schedule;
use weir_queue::Tier;

pub use layout::{Columns, Layout};
use rows::Rows;
pub use unit::TimeUnit;

const LONGEST_SPAN_DAYS: f64 = 31.0;
const MOST_TOKENS: u32 = 100_000_000;
/// The tokens that each of Mooncake's `hash_ids` stands for.
pub(crate) const BLOCK_TOKENS: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    /// Seconds since the trace's first request.
    pub arrival: f64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

impl Request {
    pub(crate) fn tokens(&self) -> u64 {
        u64::from(self.prompt_tokens) + u64::from(self.output_tokens)
    }
}

/// Who sent a request, and in which service tier.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sender {
    /// Any number that is the same for all of a tenant's requests.
    pub tenant: u32,
    pub tier: Tier,
}

/// At least one request, in order of arrival, each with at least one token in and one out.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    requests: Vec<Request>,
    /// For each request, or empty.
    prefixes: Vec<Vec<u64>>,
    /// Likewise.
    senders: Vec<Sender>,
    /// When the first request arrives, on the schedules' clock.
    pub(crate) start: Timestamp,
    pub(crate) schedules: Vec<Schedule>,
    inferred_unit: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("cannot read {}", path.display())]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: u64, problem: String },
}

/// A fault in the text of a trace.
#[derive(Clone, Debug, PartialEq)]
struct TextError {
    line: u64,
    problem: String,
}

impl Trace {
    /// Sorts the requests and counts time from the first. There is no trace without any.
    pub fn new(mut requests: Vec<Request>) -> Option<Self> {
        requests.sort_by(|a, b| a.arrival.total_cmp(&b.arrival));
        let first = requests.first()?.arrival;
        for request in &mut requests {
            request.arrival -= first;
            request.prompt_tokens = request.prompt_tokens.clamp(1, MOST_TOKENS);
            request.output_tokens = request.output_tokens.clamp(1, MOST_TOKENS);
        }
        Some(Self {
            requests,
            prefixes: Vec::new(),
            senders: Vec::new(),
            start: Timestamp::UNIX_EPOCH,
            schedules: Vec::new(),
            inferred_unit: None,
        })
    }

    /// Each request comes with an id for every 512 tokens of its prompt, as in Mooncake's
    /// `hash_ids`. Blocks with equal ids share their KV.
    pub fn with_prefixes(mut requests: Vec<(Request, Vec<u64>)>) -> Option<Self> {
        requests.sort_by(|(a, _), (b, _)| a.arrival.total_cmp(&b.arrival));
        let (requests, prefixes) = requests.into_iter().unzip();
        Some(Self { prefixes, ..Self::new(requests)? })
    }

    /// Each request comes with its tenant and its tier, for [`crate::Scenario::service_tiers`].
    pub fn with_senders(mut requests: Vec<(Request, Sender)>) -> Option<Self> {
        requests.sort_by(|(a, _), (b, _)| a.arrival.total_cmp(&b.arrival));
        let (requests, senders) = requests.into_iter().unzip();
        Some(Self { senders, ..Self::new(requests)? })
    }

    /// Puts the first request at `start`. The schedules then raise every policy's minimum.
    pub fn with_schedules(self, start: Timestamp, schedules: Vec<Schedule>) -> Self {
        Self { start, schedules, ..self }
    }

    pub fn read(path: &Path) -> Result<Self, TraceError> {
        Self::read_as(path, &Layout::default())
    }

    pub fn read_as(path: &Path, layout: &Layout) -> Result<Self, TraceError> {
        let bytes = file::read(path)
            .map_err(|source| TraceError::Unreadable { path: path.to_owned(), source })?;
        Self::parse(&bytes, layout).map_err(|TextError { line, problem }| TraceError::Invalid {
            path: path.to_owned(),
            line,
            problem,
        })
    }

    fn parse(bytes: &[u8], layout: &Layout) -> Result<Self, TextError> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let Rows { requests, mut prefixes, senders, inferred_unit } = rows::read(&text, layout)?;
        if prefixes.iter().all(Vec::is_empty) {
            prefixes.clear();
        }
        let (prefixes, senders) = (by_arrival(prefixes, &requests), by_arrival(senders, &requests));
        let trace =
            Self::new(requests).map(|trace| Self { prefixes, senders, inferred_unit, ..trace });
        trace.ok_or(TextError { line: 1, problem: "the file has no requests".to_owned() })
    }

    /// How the file's times were read and why, if nobody stated their unit. Tell the user.
    pub fn inferred_unit(&self) -> Option<&str> {
        self.inferred_unit.as_deref()
    }

    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// Seconds from the first arrival to the last.
    pub fn span(&self) -> f64 {
        self.requests.last().map_or(0.0, |last| last.arrival)
    }

    /// Whether any request is of the flex tier, or any two are of different tenants.
    pub fn tells_senders_apart(&self) -> bool {
        self.senders.iter().any(|sender| sender.tier == Tier::Flex || *sender != self.senders[0])
    }

    pub(crate) fn sender(&self, index: usize) -> Sender {
        self.senders.get(index).copied().unwrap_or_default()
    }

    /// The ids of a request's whole blocks. An engine caches no part of one.
    pub(crate) fn prefix(&self, index: usize) -> &[u64] {
        let whole = u64::from(self.requests[index].prompt_tokens) / BLOCK_TOKENS;
        self.prefixes.get(index).map_or(&[], |ids| &ids[..ids.len().min(whole as usize)])
    }

    pub(crate) fn between(&self, from: f64, until: f64) -> &[Request] {
        let index = |time| self.requests.partition_point(|request| request.arrival < time);
        &self.requests[index(from)..index(until)]
    }
}

/// Puts a column in the order that [`Trace::new`] gives the requests.
fn by_arrival<T>(column: Vec<T>, requests: &[Request]) -> Vec<T> {
    if requests.is_sorted_by_key(|request| request.arrival) {
        return column;
    }
    let mut rows: Vec<_> = requests.iter().zip(column).collect();
    rows.sort_by(|(a, _), (b, _)| a.arrival.total_cmp(&b.arrival));
    rows.into_iter().map(|(_, cell)| cell).collect()
}

/// A file's words go to a terminal.
fn excerpt(cell: &str) -> String {
    cell.chars().take(40).flat_map(char::escape_debug).collect()
}

#[cfg(test)]
mod tests;
