//! Finds the dashboards, rules and autoscaler queries that an engine's metrics no longer feed.
//!
//! ```text
//! file ─► tree ─► formats ─► promql ─► Document ─┐
//!                                                ├─► check ─► Report
//! Engine, or scrapes ────────────────► Schema ───┘
//! ```
//!
//! A [`Document`] is read once and holds no judgement, so it can be checked again whenever
//! the schema changes. Nothing here uses the network.
//!
//! ```
//! use weir_check::{Document, Engine, Schema, check};
//!
//! let rules = b"groups: [{rules: [{alert: Full, expr: 'vllm:gpu_cache_usage_perc > 0.9'}]}]";
//! let report = check(&[Document::parse("alerts.yaml", rules)], &Schema::built_in(Engine::Vllm));
//! assert_eq!(report.findings[0].suggestion.as_deref(), Some("vllm:kv_cache_usage_perc"));
//! ```

mod budget;
mod document;
mod files;
mod formats;
mod judge;
mod names;
mod promql;
mod render;
mod report;
mod schema;
mod scrape;
mod similar;
mod source;
mod tree;

pub use budget::Budget;
pub use document::Document;
pub use files::{files_under, read_bounded};
pub use formats::is_autoscaler_kind;
pub use judge::{check, check_at_most};
pub use report::{Code, Finding, NotJudged, Report, Severity};
pub use schema::Schema;
pub use scrape::{check_contract, check_scrape};
pub use source::decode;
pub use weir_engines::Engine;
