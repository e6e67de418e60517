//! `weir status`: the fleet, its queue, and why it last scaled.

mod view;

use std::process::ExitCode;

use jiff::Timestamp;

use crate::cluster::Scope;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show this Model or Autoscaler in full, with its conditions and its last decisions
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let found = args.scope.find(args.name.as_deref()).await?;
    let (fleets, now) = (found.all(), Timestamp::now());
    let text = if fleets.is_empty() {
        format!("There are no Models or Autoscalers in {}.\n", found.place)
    } else if args.name.is_some() {
        fleets.iter().map(|fleet| view::detail(*fleet, now)).collect::<Vec<_>>().join("\n")
    } else {
        view::fleet(&fleets, args.scope.all_namespaces, now)
    };
    crate::print(&text)?;
    Ok(ExitCode::SUCCESS)
}
