//! What Weir knows of each inference engine, in one file for each.
//!
//! ```text
//!                         ┌─► names ──► the validator
//! vllm.rs, sglang.rs, ... ┼─► Adapter ► the sidecar and the simulator
//!                         └─► Launch ─► the operator
//! ```

mod adapter;
mod averages;
mod interval;
mod launch;
pub mod names;
mod row;
mod scrape;
mod tracker;

mod llamacpp;
mod sglang;
mod tei;
mod tgi;
mod vllm;
mod weir;

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use weir_metrics::Histogram;
use weir_metrics::exposition::Exposition;

pub use adapter::{Adapter, AssumedLengths, Limits};
pub use launch::{Launch, Replica, Weights};
pub use scrape::Scrape;

use adapter::SizesRoute;
use names::Dialect;

/// An inference server whose metrics are built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Vllm,
    Sglang,
    Tgi,
    Tei,
    LlamaCpp,
    Weir,
}

/// What an engine's file declares, besides its reader.
struct Definition {
    name: &'static str,
    dialect: fn() -> Dialect,
    /// Those of running and waiting requests. Empty unless it has both.
    request_gauges: &'static [&'static str],
    /// That of the time from a request's arrival to its first token, in seconds.
    first_token_histogram: Option<&'static str>,
    sizes: Option<SizesRoute>,
    launch: Launch,
    admits: bool,
}

impl Engine {
    /// Weir comes last because it borrows names, whose owners are asked about them first.
    pub const ALL: [Self; 6] =
        [Self::Vllm, Self::Sglang, Self::Tgi, Self::Tei, Self::LlamaCpp, Self::Weir];

    fn definition(self) -> &'static Definition {
        match self {
            Self::Vllm => &vllm::DEFINITION,
            Self::Sglang => &sglang::DEFINITION,
            Self::Tgi => &tgi::DEFINITION,
            Self::Tei => &tei::DEFINITION,
            Self::LlamaCpp => &llamacpp::DEFINITION,
            Self::Weir => &weir::DEFINITION,
        }
    }

    /// As it is written on a command line.
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// Whether a scrape has names in this engine's style.
    pub fn made(self, scrape: &Exposition<'_>) -> bool {
        let mut families = scrape.families().iter();
        families.any(|family| {
            family.name.starts_with(self.dialect().prefix)
                && !names::is_added_by_sidecar(&family.name, scrape)
        })
    }

    /// The gauges of running and of waiting requests, if it has both.
    pub fn request_gauges(self) -> Option<[&'static str; 2]> {
        self.definition().request_gauges.try_into().ok()
    }

    pub fn dialect(self) -> &'static Dialect {
        static DIALECTS: LazyLock<[Dialect; 6]> =
            LazyLock::new(|| Engine::ALL.map(|engine| (engine.definition().dialect)()));
        &DIALECTS[self as usize]
    }

    pub fn launch(self) -> &'static Launch {
        &self.definition().launch
    }

    /// The times to first token in a scrape, if this engine and this scrape have them.
    pub fn first_token_seconds(self, scrape: &Exposition<'_>) -> Option<Histogram> {
        Histogram::read(scrape, self.definition().first_token_histogram?)
    }

    /// Whether it honours the gateway's admission header, and so refuses what it has no room for.
    pub fn admits(self) -> bool {
        self.definition().admits
    }
}

impl FromStr for Engine {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let engine = Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(name));
        engine.ok_or_else(|| format!("choose one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.dialect().title)
    }
}
