//! The fake engine behind the command lines of Weir's engine, vLLM and SGLang, so that a Model
//! can name its image. There it is also called `vllm` and `python3`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Arg, ArgAction, Args as _, Command, FromArgMatches};
use weir_fake_engine::Profile;
use weir_service::{ConnectionLimits, LogArgs};

/// Flags that mean nothing without a model.
const IGNORED: [&str; 10] = [
    "device",
    "download-dir",
    "dtype",
    "gpu-memory-utilization",
    "load-format",
    "quantization",
    "revision",
    "tensor-parallel-size",
    "threads",
    "tp-size",
];

/// How other engines' arguments begin, and what that means here.
const COMMANDS: [(&[&str], &str); 2] =
    [(&["serve"], "--dialect=vllm"), (&["-m", "sglang.launch_server"], "--dialect=sglang")];

#[derive(clap::Args)]
struct Args {
    /// The model that it pretends to serve
    #[arg(required_unless_present = "model_path")]
    model: Option<String>,
    /// The same, as SGLang takes it
    #[arg(long)]
    model_path: Option<String>,
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The names that clients use; the model by default
    #[arg(long, num_args = 1..)]
    served_model_name: Vec<String>,
    /// How long it pretends to load before it listens
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    startup_delay: Duration,
    #[command(flatten)]
    profile: Profile,
    #[command(flatten)]
    log: LogArgs,
}

fn parse(mut words: Vec<OsString>) -> Result<Args, clap::Error> {
    let begins = |start: &[&str]| words.iter().skip(1).take(start.len()).eq(start);
    if let Some((start, dialect)) = COMMANDS.into_iter().find(|(start, _)| begins(start)) {
        words.splice(1..=start.len(), [dialect.into()]);
    }
    let command = Args::augment_args(Command::new("weir-fake-engine"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .args_override_self(true)
        .args(IGNORED.map(|flag| Arg::new(flag).long(flag).hide(true)))
        .arg(Arg::new("metrics").long("enable-metrics").action(ArgAction::SetTrue).hide(true));
    Args::from_arg_matches(&command.try_get_matches_from(words)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    args.log.init();
    let shutdown = weir_service::shutdown_signal()?;
    if shutdown.run_until_cancelled(tokio::time::sleep(args.startup_delay)).await.is_none() {
        return Ok(());
    }

    let mut names = args.served_model_name;
    if names.is_empty() {
        names.extend(args.model.or(args.model_path));
    }
    let router = weir_fake_engine::router(names, args.profile, args.startup_delay);
    let listener = weir_service::bind(&args.host, args.port).await?;
    weir_service::serve(listener, router, ConnectionLimits::default(), shutdown).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use weir_engines::{Engine, Replica, Weights};

    use super::*;

    #[test]
    fn the_operators_command_line_for_each_engine_chooses_its_dialect() {
        for (engine, gpus) in [(Engine::Weir, 0), (Engine::Vllm, 2), (Engine::Sglang, 2)] {
            let replica = Replica {
                weights: Weights::Hub { repository: "a/b", revision: Some("main") },
                port: 8001,
                served_names: &["chat".to_owned()],
                gpus,
                args: &["--step-ms=20".to_owned()],
                has_image: true,
            };
            let launch = engine.launch();
            let command = if launch.command.is_empty() { &["entrypoint"] } else { launch.command };
            let mut words: Vec<_> = command.iter().map(OsString::from).collect();
            words.extend(launch.args(&replica).unwrap().into_iter().map(OsString::from));

            let args = parse(words).unwrap();
            assert_eq!((args.port, args.served_model_name), (8001, vec!["chat".to_owned()]));
            assert_eq!(args.model.or(args.model_path).as_deref(), Some("a/b"));
            assert!(format!("{:?}", args.profile).contains(&format!("dialect: {engine:?}")));
        }
    }
}
