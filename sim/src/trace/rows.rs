//! Finds the columns of a trace in a table or in JSON, and reads their cells.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rustc_hash::FxBuildHasher;
use serde_json::{Map, Value};
use weir_queue::Tier;

use super::column::{Column, Kind};
use super::layout::{Header, Layout, Mismatch};
use super::{Request, Sender, TextError};

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// How far down the header may be, under a title.
const HEADER_WITHIN_LINES: usize = 50;
const ROWS_AT_ONCE: usize = 4096;

#[derive(Default)]
pub(super) struct Rows {
    pub requests: Vec<Request>,
    /// For each request, or empty.
    pub prefixes: Vec<Vec<u64>>,
    /// Likewise.
    pub senders: Vec<Sender>,
    pub inferred_unit: Option<String>,
}

pub(super) fn read(text: &str, layout: &Layout) -> Result<Rows, TextError> {
    let (mut offset, mut nearest) = (0, None::<(u64, Mismatch)>);
    for (skipped, line) in text.split_inclusive('\n').take(HEADER_WITHIN_LINES).enumerate() {
        let (rest, start) = (&text[offset..], line.trim_start());
        let unfenced = rest.trim_end_matches(|c: char| c.is_whitespace() || c == '`');
        if start.starts_with('{') || start.starts_with('[') && unfenced.ends_with(']') {
            return read_json(unfenced, layout, skipped as u64);
        }
        for separator in SEPARATORS {
            let header = reader(line, separator).into_records().next().and_then(Result::ok);
            let names: Vec<&str> = header.iter().flatten().collect();
            match Table::new(&names, layout, separator == b',') {
                Ok(table) => {
                    let found = table.optional_places.map(|place| place.is_some());
                    (layout.require_named(found, &names))
                        .map_err(|problem| TextError { line: skipped as u64 + 1, problem })?;
                    return read_table(table, rest, separator, skipped as u64);
                }
                Err(mismatch)
                    if nearest.as_ref().is_none_or(|it| mismatch.likeness > it.1.likeness) =>
                {
                    nearest = Some((skipped as u64 + 1, mismatch));
                }
                Err(_) => {}
            }
        }
        offset += line.len();
    }
    nearest.map_or(Ok(Rows::default()), |(line, Mismatch { problem, .. })| {
        Err(TextError { line, problem })
    })
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn read_table(
    mut table: Table,
    text: &str,
    separator: u8,
    lines_above: u64,
) -> Result<Rows, TextError> {
    let mut reader = reader(text, separator);
    let line =
        |position: Option<&csv::Position>| lines_above + position.map_or(1, |p| line_of(p, text));
    let mut fill = |rows: &mut Vec<csv::StringRecord>| {
        for index in 0..rows.len() {
            let more = reader.read_record(&mut rows[index]);
            if !more.map_err(|e| TextError { line: line(e.position()), problem: e.to_string() })? {
                rows.truncate(index);
                break;
            }
        }
        Ok(())
    };
    let [mut rows, mut next] = [(); 2].map(|()| vec![csv::StringRecord::new(); ROWS_AT_ONCE]);
    fill(&mut rows)?;
    let header = rows.first().cloned().unwrap_or_default();
    while !rows.is_empty() {
        // Splitting rows takes about as long as reading their cells, so the two share the time.
        let push =
            || rows.iter().try_for_each(|row| table.push_row(row, &header, line(row.position())));
        let (pushed, filled) = rayon::join(push, || fill(&mut next));
        pushed.and(filled)?;
        std::mem::swap(&mut rows, &mut next);
    }
    table.finish()
}

/// A row's position is where the row before it stopped, which may be some line ends earlier.
fn line_of(position: &csv::Position, text: &str) -> u64 {
    let ahead = text.as_bytes()[position.byte() as usize..].iter();
    let line_ends = ahead.take_while(|byte| b"\r\n".contains(byte)).filter(|&&byte| byte == b'\n');
    position.line() + line_ends.count() as u64
}

/// Objects one after another, whether on lines of their own or in an array.
fn read_json(text: &str, layout: &Layout, lines_above: u64) -> Result<Rows, TextError> {
    let mut table: Option<Table> = None;
    // Any one object may lack an optional field.
    let (mut has_optional, mut first_names) = ([false; 3], None::<Vec<String>>);
    let (mut rest, mut line) = (text, lines_above + 1);
    let newlines = |text: &str| text.matches('\n').count() as u64;
    loop {
        let object =
            rest.trim_start_matches(|c: char| c.is_whitespace() || "[],\u{feff}".contains(c));
        line += newlines(&rest[..rest.len() - object.len()]);
        let mut stream =
            serde_json::Deserializer::from_str(object).into_iter::<Map<String, Value>>();
        let Some(fields) = stream.next() else { break };
        let fields = fields.map_err(|_| TextError {
            line,
            problem: "this is not a whole JSON object; mend it or delete it".to_owned(),
        })?;
        let fields = layout.with_nested_fields(fields);
        let names: Vec<&str> = fields.keys().map(String::as_str).collect();
        let values: Vec<&Value> = fields.values().collect();
        let found = Table::new(&names, layout, true)
            .map_err(|Mismatch { problem, .. }| TextError { line, problem })?;
        let cell = |place: usize| match values[place] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            other => other.to_string(),
        };
        let (cells, optional) =
            (found.places.map(cell), found.optional_places.map(|it| it.map(cell)));
        has_optional.iter_mut().zip(&optional).for_each(|(has, cell)| *has |= cell.is_some());
        first_names.get_or_insert_with(|| fields.keys().cloned().collect());
        let cells = cells.each_ref().map(String::as_str);
        table.get_or_insert(found).push(cells, optional.each_ref().map(Option::as_deref), line)?;
        line += newlines(&object[..stream.byte_offset()]);
        rest = &object[stream.byte_offset()..];
    }
    let Some((table, names)) = table.zip(first_names) else { return Ok(Rows::default()) };
    (layout.require_named(has_optional, &names))
        .map_err(|problem| TextError { line: lines_above + 1, problem })?;
    table.finish()
}

/// The time, the prompt and the output, and the optional columns.
struct Table {
    places: [usize; 3],
    columns: [Column; 3],
    optional_places: [Option<usize>; 3],
    prefixes: Vec<Vec<u64>>,
    senders: Vec<Sender>,
    rows: usize,
}

impl Table {
    fn new(names: &[&str], layout: &Layout, prefers_point: bool) -> Result<Self, Mismatch> {
        let header = Header::new(names);
        let places = layout.places(&header)?;
        let time = Kind::Time(layout.unit_hint(&header, places));
        let columns = [(0, time), (1, Kind::Tokens), (2, Kind::Tokens)]
            .map(|(index, kind)| Column::new(names[places[index]].trim(), kind, prefers_point));
        Ok(Self {
            places,
            columns,
            optional_places: layout.optional_places(&header),
            prefixes: Vec::new(),
            senders: Vec::new(),
            rows: 0,
        })
    }

    fn push_row(
        &mut self,
        row: &csv::StringRecord,
        header: &csv::StringRecord,
        line: u64,
    ) -> Result<(), TextError> {
        let first = row.get(0).unwrap_or("").trim_start();
        let is_note = first.starts_with("# ") || row.len() == 1 && first.starts_with(['#', '`']);
        // Files joined end to end repeat their header.
        let same_as_header = row.get(self.places[0]) == header.get(self.places[0]);
        if same_as_header
            || is_note
            || first.is_empty() && row.iter().all(|cell| cell.trim().is_empty())
        {
            return Ok(());
        }
        if (header.len()..row.len()).any(|place| !row[place].trim().is_empty()) {
            let problem = format!(
                "the row has {} cells and the header {}; quote any cell that holds the separator",
                row.len(),
                header.len()
            );
            return Err(TextError { line, problem });
        }
        let cell = |place| row.get(place).unwrap_or("");
        self.push(self.places.map(cell), self.optional_places.map(|place| place.map(cell)), line)
    }

    fn push(
        &mut self,
        cells: [&str; 3],
        [prefix, tenant, tier]: [Option<&str>; 3],
        line: u64,
    ) -> Result<(), TextError> {
        if let Some(prefix) = prefix {
            self.prefixes.resize(self.rows, Vec::new());
            self.prefixes.push(block_ids(prefix));
        }
        if tenant.or(tier).is_some() {
            self.senders.resize(self.rows, Sender::default());
            // An empty cell, a null and an absent field are all the same unnamed tenant.
            let tenant = tenant.map(str::trim).filter(|name| !name.is_empty());
            self.senders.push(Sender {
                tenant: tenant.map_or(0, |name| FxBuildHasher.hash_one(name) as u32),
                tier: Tier::of_service_tier(tier.unwrap_or("").trim()),
            });
        }
        self.rows += 1;
        self.columns
            .iter_mut()
            .zip(cells)
            .try_for_each(|(column, cell)| column.push(cell.trim(), line))
    }

    fn finish(mut self) -> Result<Rows, TextError> {
        let [times, prompts, outputs] = self.columns;
        let (times, inferred_unit) = times.finish_times()?;
        let rows = times.into_iter().zip(prompts.finish()?).zip(outputs.finish()?);
        let requests = rows.map(|((arrival, prompt), output)| Request {
            arrival,
            prompt_tokens: prompt as u32,
            output_tokens: output as u32,
        });
        if !self.prefixes.is_empty() {
            self.prefixes.resize(self.rows, Vec::new());
        }
        if !self.senders.is_empty() {
            self.senders.resize(self.rows, Sender::default());
        }
        Ok(Rows {
            requests: requests.collect(),
            prefixes: self.prefixes,
            senders: self.senders,
            inferred_unit,
        })
    }
}

/// An id is only ever compared, so it may be any word, in a list of any punctuation.
fn block_ids(list: &str) -> Vec<u64> {
    let words = list.split(|c: char| !c.is_alphanumeric() && c != '-').filter(|id| !id.is_empty());
    words.map(|id| BuildHasherDefault::<DefaultHasher>::new().hash_one(id)).collect()
}
