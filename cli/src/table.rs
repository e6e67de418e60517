//! Columns of text for a terminal.

pub(crate) fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(str::to_owned).into()
}

pub(crate) fn table(rows: &[Vec<String>], indent: &str) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{indent}{}\n", printable(padded.collect::<String>().trim_end()))
    };
    rows.iter().map(line).collect()
}

/// A condition may quote an engine's last words, and this text goes to a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Rounded down, so that a miss never reads as the goal.
pub(crate) fn percent(share: f64) -> f64 {
    (share * 1e4 + 1e-6).floor() / 100.0
}
