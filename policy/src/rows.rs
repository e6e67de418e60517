//! Serialises a table of numbers as one short string for each row, so that a Model's status stays
//! readable.

use serde::{Deserialize, Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer, const COLUMNS: usize, const ROWS: usize>(
    table: &[[f64; COLUMNS]; ROWS],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(table.map(|row| row.map(|number| format!("{number:.3e}")).join(" ")))
}

/// A cell that is missing or no number is NaN, which `Learned::believable` rejects.
pub(crate) fn deserialize<'a, D: Deserializer<'a>, const COLUMNS: usize, const ROWS: usize>(
    deserializer: D,
) -> Result<[[f64; COLUMNS]; ROWS], D::Error> {
    let rows = Vec::<String>::deserialize(deserializer)?;
    Ok(std::array::from_fn(|row| {
        let mut cells = rows.get(row).map_or("", String::as_str).split(' ');
        std::array::from_fn(|_| cells.next().and_then(|cell| cell.parse().ok()).unwrap_or(f64::NAN))
    }))
}
