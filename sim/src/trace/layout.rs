//! Which of a file's names are the time, the prompt, the output and the optional columns.

use std::str::FromStr;

use serde_json::{Map, Value};

use super::unit::{Format, TimeUnit, UnitHint};

/// A trace need not have the last three.
const ROLES: [&str; 6] = ["time", "prompt", "output", "blocks", "tenant", "tier"];
const REQUIRED: [usize; 3] = [0, 1, 2];
const OPTIONAL: [usize; 3] = [3, 4, 5];
/// For each role, names without case or punctuation. The first that a file has is used.
const KNOWN: [&[&str]; ROLES.len()] = [
    &[
        "seconds",
        "milliseconds",
        "timestamp",
        "time",
        "datetime",
        "arrival",
        "arrivedat",
        "starttime",
    ],
    &[
        "prompttokens",
        "contexttokens",
        "inputlength",
        "inputtokens",
        "requesttokens",
        "numprefilltokens",
    ],
    &[
        "outputtokens",
        "generatedtokens",
        "outputlength",
        "completiontokens",
        "responsetokens",
        "numdecodetokens",
    ],
    &["hashids"],
    &["tenant"],
    &["servicetier", "tier"],
];
const MOST_NAMES_SHOWN: usize = 30;

/// What a trace's own names do not tell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layout {
    pub columns: Columns,
    /// Of times that are numbers.
    pub time_unit: Option<TimeUnit>,
}

/// The names of some of the columns, parsed from text such as `time=A,prompt=B,tenant=C`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns([Option<String>; ROLES.len()]);

impl FromStr for Columns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut columns = Self::default();
        for pair in text.split(',') {
            let (role, name) = pair.split_once('=').unwrap_or_default();
            let role = ROLES.iter().position(|known| known.eq_ignore_ascii_case(role.trim()));
            match role.map(|role| &mut columns.0[role]) {
                Some(unset @ None) if !name.trim().is_empty() => *unset = Some(name.trim().into()),
                _ => {
                    let roles = ROLES.join(", ");
                    return Err(format!("write time=A,prompt=B, naming any of {roles} once"));
                }
            }
        }
        Ok(columns)
    }
}

/// The names of a row that may be the header.
pub(super) struct Header<'a> {
    names: &'a [&'a str],
    plain: Vec<String>,
}

impl<'a> Header<'a> {
    pub(super) fn new(names: &'a [&'a str]) -> Self {
        Self { names, plain: names.iter().map(|name| plain(name)).collect() }
    }

    fn find(&self, known: &[&str]) -> Option<usize> {
        known.iter().find_map(|known| self.plain.iter().position(|name| name == known))
    }

    fn find_given(&self, given: &str) -> Option<usize> {
        let loosely = || self.find(&[&plain(given)]).filter(|&place| !self.plain[place].is_empty());
        self.names.iter().position(|name| name.trim() == given).or_else(loosely)
    }
}

/// Why a row is not the header. The greatest is the likeliest to have been meant as one.
pub(super) struct Mismatch {
    /// The columns that it has, and its names.
    pub likeness: (usize, usize),
    pub problem: String,
}

impl Layout {
    /// Adds a field for each name such as `usage.prompt_tokens` that leads to a value.
    pub(super) fn with_nested_fields(&self, mut fields: Map<String, Value>) -> Map<String, Value> {
        for name in self.columns.0.iter().flatten() {
            let Some((outer, path)) = name.split_once('.') else { continue };
            let found = path.split('.').fold(fields.get(outer), |value, key| value?.get(key));
            fields.extend(found.cloned().map(|value| (name.clone(), value)));
        }
        fields
    }

    fn place(&self, header: &Header<'_>, role: usize) -> Option<usize> {
        match &self.columns.0[role] {
            Some(given) => header.find_given(given),
            None => header.find(KNOWN[role]),
        }
    }

    /// The places of the time, the prompt and the output.
    pub(super) fn places(&self, header: &Header<'_>) -> Result<[usize; 3], Mismatch> {
        let places = REQUIRED.map(|role| self.place(header, role));
        if let [Some(time), Some(prompt), Some(output)] = places {
            return Ok([time, prompt, output]);
        }
        let missing: Vec<_> = REQUIRED.into_iter().filter(|&role| places[role].is_none()).collect();
        let problem = format!(
            "{}; name them with --columns time=A,prompt=B,output=C, or start the file with \
             `seconds,prompt_tokens,output_tokens`",
            self.not_found(&missing, header.names),
        );
        Err(Mismatch { likeness: (REQUIRED.len() - missing.len(), header.names.len()), problem })
    }

    /// The places of the prompt's blocks, the tenant and the tier.
    pub(super) fn optional_places(&self, header: &Header<'_>) -> [Option<usize>; 3] {
        OPTIONAL.map(|role| self.place(header, role))
    }

    /// An optional column that the user named must be there.
    pub(super) fn require_named(
        &self,
        found: [bool; 3],
        names: &[impl AsRef<str>],
    ) -> Result<(), String> {
        let is_missing = |&(role, found): &(usize, bool)| !found && self.columns.0[role].is_some();
        let missing = OPTIONAL.into_iter().zip(found).filter(is_missing);
        match missing.map(|(role, _)| role).collect::<Vec<_>>().as_slice() {
            [] => Ok(()),
            missing => Err(format!("{}; correct --columns", self.not_found(missing, names))),
        }
    }

    fn not_found(&self, roles: &[usize], names: &[impl AsRef<str>]) -> String {
        let wanted = |&role: &usize| match &self.columns.0[role] {
            Some(given) => format!("`{}`", super::excerpt(given)),
            None => format!("the {}", ROLES[role]),
        };
        let shown = names.iter().take(MOST_NAMES_SHOWN);
        format!(
            "found no column for {} among `{}`",
            roles.iter().map(wanted).collect::<Vec<_>>().join(" or "),
            shown.map(|name| super::excerpt(name.as_ref().trim())).collect::<Vec<_>>().join("`, `"),
        )
    }

    pub(super) fn unit_hint(&self, header: &Header<'_>, [time, prompt, _]: [usize; 3]) -> UnitHint {
        let stated = (self.time_unit)
            .or_else(|| TimeUnit::in_name(header.names[time]))
            .or_else(|| header.plain[time].parse().ok());
        let format = || Format::with_names([&header.plain[time], &header.plain[prompt]]);
        stated
            .map(UnitHint::Stated)
            .or_else(|| format().map(UnitHint::Format))
            .unwrap_or(UnitHint::None)
    }
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase()
}
