//! The `weir` command, run as a user runs it.

mod check;
mod history;
mod live;
mod simulate;
