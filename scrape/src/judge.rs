//! Why a scrape gives no reading, and what to do about it. Every name here is from our own tables.

use hyper::StatusCode;
use weir_check::{Code, Finding, check_contract};
use weir_engines::Engine;
use weir_metrics::exposition::Exposition;
use weir_metrics::{Fault, FaultReason};

use crate::Target;
use crate::fetch::FetchError;

/// How many broken metrics a fault's message names.
const NAMED_FAULTS: usize = 3;

/// The engine whose contract the scrape keeps.
pub(crate) fn engine_of(
    target: &Target,
    scrape: &Exposition<'_>,
    known: Option<Engine>,
) -> Result<Engine, Fault> {
    let keeps = |engine| check_contract("", scrape, engine).is_empty();
    // Weir's engine also has vLLM's names.
    let detect = || match Engine::ALL.into_iter().find(|engine| engine.made(scrape))? {
        Engine::Vllm if keeps(Engine::Weir) => Some(Engine::Weir),
        engine => Some(engine),
    };
    let engine = known.or_else(detect).ok_or_else(|| unknown_engine(target))?;
    let faults = check_contract("", scrape, engine);
    if faults.is_empty() {
        return Ok(engine);
    }
    let named: Vec<_> = faults.iter().take(NAMED_FAULTS).map(describe).collect();
    let message = format!(
        "read as {engine}, {}. Check spec.engine.type, or run a version of the engine that has \
         these metrics",
        named.join("; ")
    );
    Err(Fault { reason: FaultReason::ContractBroken, message })
}

/// A finding's own message may quote the scrape.
fn describe(finding: &Finding) -> String {
    let metric = finding.metric.as_deref().unwrap_or_default();
    match finding.code {
        Code::RenamedMetric => finding.message.clone(),
        Code::MissingMetric => format!("the engine does not export `{metric}`"),
        Code::InvalidValue => format!("`{metric}` is not a number from 0 up"),
        _ => format!("`{metric}` has the wrong type or labels"),
    }
}

pub(crate) fn unanswered(target: &Target, error: &FetchError) -> Fault {
    let remedy = match error {
        FetchError::NotListening | FetchError::Broken => {
            "Set spec.engine.port to the port on which the engine serves plain HTTP"
        }
        FetchError::Status(StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED) => {
            "Check spec.engine.port and spec.engine.path. llama.cpp needs --metrics, and SGLang \
             --enable-metrics"
        }
        FetchError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            "Weir sends no credentials, so the metrics must be open"
        }
        FetchError::TimedOut(_) => "The engine may be hung, or a NetworkPolicy may keep Weir out",
        _ if error.may_pass() => "The engine may be loading or overloaded",
        _ => "Check spec.engine.port and spec.engine.path",
    };
    let reason = match error.may_pass() {
        true => FaultReason::EngineUnreachable,
        false => FaultReason::ScrapeUnreadable,
    };
    Fault { reason, message: format!("cannot scrape {}: {error}. {remedy}", place(target)) }
}

pub(crate) fn unreadable(target: &Target) -> Fault {
    let message = format!(
        "{} is not Prometheus text. Check spec.engine.port and spec.engine.path",
        place(target)
    );
    Fault { reason: FaultReason::ScrapeUnreadable, message }
}

fn unknown_engine(target: &Target) -> Fault {
    let message = format!(
        "{} has the metrics of no engine that Weir knows ({}). Check spec.engine.port, or set \
         spec.engine.type for an engine that exports nothing before its first request",
        place(target),
        Engine::ALL.map(|engine| engine.to_string()).join(", ")
    );
    Fault { reason: FaultReason::ScrapeUnreadable, message }
}

fn place(target: &Target) -> String {
    format!("{} on port {}", target.path, target.address.port())
}
