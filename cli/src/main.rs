//! The weir command.

mod bench;
mod check;
mod cluster;
mod completions;
mod report;
mod simulate;
mod status;
mod table;
mod trace_layout;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Serve language models on Kubernetes, and scale them on tokens in queue.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check dashboards, rules and autoscalers against an engine's metrics
    Check(check::Args),
    /// Replay a trace against Weir's autoscaler and against HPA, KEDA and Knative
    Simulate(Box<simulate::Args>),
    /// Send a trace or a rate to a live endpoint, and report its latency
    Bench(Box<bench::Args>),
    /// Show the Models and Autoscalers in a cluster, their queues, and why they last scaled
    Status(status::Args),
    /// Show the replica-hours and GPU-hours used, beside what Weir or a fixed fleet would use
    Report(report::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// The exit code when a command could not do its job. 1 means that it ran and found faults.
const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(args) => check::run(args),
        Command::Simulate(args) => simulate::run(*args),
        Command::Bench(args) => bench::run(*args),
        Command::Status(args) => status::run(args),
        Command::Report(args) => report::run(args),
        Command::Completions(args) => completions::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(COULD_NOT_RUN)
    })
}

/// Writes to standard output. A reader that has seen enough, as `head` does, is no error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
