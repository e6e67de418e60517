//! Writes a scrape as Prometheus text, whichever dialect it was read from.

use std::fmt::{self, Display, Formatter};

use super::{Exposition, Sample};

/// Help texts, timestamps and exemplars are left out.
impl Display for Exposition<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for family in &self.families {
            writeln!(f, "# TYPE {} {}", Name(&family.name), family.kind)?;
            family.samples.iter().try_for_each(|sample| writeln!(f, "{sample}"))?;
        }
        Ok(())
    }
}

impl Display for Sample<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = Name(&self.name);
        if name.is_plain() && self.labels.is_empty() {
            return write!(f, "{name} {}", self.value);
        }
        if name.is_plain() { write!(f, "{name}{{") } else { write!(f, "{{{name},") }?;
        for (index, (key, value)) in self.labels.iter().enumerate() {
            write!(f, "{}{}={}", if index == 0 { "" } else { "," }, Name(key), Quoted(value))?;
        }
        write!(f, "}} {}", self.value)
    }
}

struct Name<'a>(&'a str);

impl Name<'_> {
    fn is_plain(&self) -> bool {
        self.0.starts_with(|c: char| !c.is_ascii_digit())
            && self.0.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'))
    }
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_plain() { f.write_str(self.0) } else { Quoted(self.0).fmt(f) }
    }
}

struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    }
}
