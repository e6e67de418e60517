//! `weir report`: what each fleet has used, beside what Weir or a fixed fleet would have.

mod figures;
mod plot;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use jiff::Timestamp;

use crate::cluster::Scope;
use figures::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Report on this Model or Autoscaler only
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Also draw the replicas over time, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let found = args.scope.find(args.name.as_deref()).await?;
    let now = Timestamp::now();
    let reports: Vec<_> = found.all().into_iter().map(|fleet| Report::new(fleet, now)).collect();
    crate::print(&match args.format {
        Format::Json => format!("{:#}\n", serde_json::json!({"reports": reports})),
        Format::Text if reports.is_empty() => {
            format!("There are no Models or Autoscalers in {}.\n", found.place)
        }
        Format::Text => reports.iter().map(view::text).collect::<Vec<_>>().join("\n"),
    })?;
    if let Some(path) = args.plot {
        let drawn: Vec<_> = reports.iter().filter(|it| !it.timeline.is_empty()).collect();
        ensure!(!drawn.is_empty(), "there is nothing to plot yet");
        let svg = plot::svg(&drawn)?;
        std::fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
