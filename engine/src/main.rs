//! Weir's inference server.
//!
//! ```text
//! api ── text ──► engine ── scheduler ──► weir_compute::Runner (cpu, cuda or reference)
//! HTTP, tokens    queue and loop          one batch at a time
//! ```

mod api;
mod args;
mod device;
mod engine;
mod grammar;
mod metrics;
mod model;
mod scheduler;
mod serve;
mod source;
mod text;

use std::fs::OpenOptions;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command, ReportFormat};

/// Where Kubernetes looks for a container's last words.
const TERMINATION_LOG: &str = "/dev/termination-log";

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() {
            let message = error.to_string();
            record_termination(&one_line(message.split("\n\n").next().unwrap_or_default()));
        }
        error.exit()
    });
    cli.log.init();
    let outcome = match cli.command {
        Some(Command::SelfTest { format }) => self_test(format),
        Some(Command::GrammarWorkers) => grammar::worker::fork_server(),
        None => serve::run(cli.serve),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let line = one_line(&format!("error: {error:#}"));
    eprintln!("{line}");
    record_termination(&line);
    ExitCode::FAILURE
}

fn self_test(format: ReportFormat) -> anyhow::Result<()> {
    let report = weir_cuda::self_test()?;
    match format {
        ReportFormat::Text => println!("{report}"),
        ReportFormat::Json => println!("{}", serde_json::to_string_pretty(&report)?),
    }
    Ok(())
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Outside a pod there is no such file, and nothing to do.
fn record_termination(line: &str) {
    if let Ok(mut file) = OpenOptions::new().write(true).truncate(true).open(TERMINATION_LOG) {
        let _ = writeln!(file, "{line}");
    }
}
