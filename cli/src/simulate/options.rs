//! The flags that describe a run. Their defaults are the benchmark's rules.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use weir_sim::{Engine, Objective, Profile, Scenario, Settings, Target};

pub(super) const MOST_REPLICAS: u32 = 2000;
const MOST_RETRIES: i64 = 100;
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    fleet: FleetOptions,
    #[command(flatten)]
    objective: ObjectiveOptions,
    #[command(flatten)]
    replica: ReplicaOptions,
    #[command(flatten)]
    clients: ClientOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
struct FleetOptions {
    /// From a pod's creation until it is ready
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = duration)]
    cold_start: Duration,
    /// The fewest replicas; only Weir goes to 0
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_replicas: u32,
    /// The most replicas [default: 40, or twice the most in a history if that is more]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_REPLICAS)))]
    max_replicas: Option<u32>,
    /// Replicas that are ready when the trace begins [default: 10, or as in a history]
    #[arg(long, value_name = "N")]
    initial_replicas: Option<u32>,
    /// The Model's maxQueueDelay
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    max_queue_delay: Duration,
    /// The Model's targetTokensInQueue
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "max_queue_delay")]
    target_tokens_in_queue: Option<f64>,
    /// The Model's scaleDownDelay, which also replaces the peers' holds
    #[arg(long, value_name = "TIME", value_parser = duration)]
    scale_down_delay: Option<Duration>,
    /// The Model's idleTimeout, for --min-replicas 0
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
    idle_timeout: Duration,
    /// Send each request straight to a random replica, as a Service does
    #[arg(long)]
    no_gateway: bool,
    /// Restart Weir's operator so long into the trace
    #[arg(long, value_name = "TIME", value_parser = duration)]
    restart_at: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Objective")]
struct ObjectiveOptions {
    /// Give Weir --deadline and --goal as its objective
    #[arg(long, conflicts_with_all = ["max_queue_delay", "target_tokens_in_queue"])]
    objective: bool,
    /// The objective's maxLateWait; 0s keeps the order of arrival
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    #[arg(requires = "objective")]
    max_late_wait: Duration,
    /// The objective's timePerOutputToken, which then counts towards every policy's attainment
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "objective")]
    time_per_output_token: Option<Duration>,
    /// Give the peers Weir's queue, in place of the order of arrival
    #[arg(long, requires = "objective")]
    peers_on_time_first: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replica (by default a plain formula for an 8B model on an H100)")]
struct ReplicaOptions {
    /// A measured GPU and model, with noise, preemption and a prefix cache. The flags below
    /// override its numbers
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Profile::names()).try_map(|name| name.parse::<Profile>()))]
    profile: Option<Profile>,
    /// Whose metrics the replicas export: weir, vllm, sglang, tgi, tei or llamacpp [default: weir,
    /// or as in a history]
    #[arg(long, value_name = "TYPE")]
    engine: Option<Engine>,
    /// Serve embeddings: ignore the trace's outputs. Implied by --engine tei
    #[arg(long)]
    embeddings: bool,
    /// The fixed cost of a step [default: 6500us]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    step_time: Option<Duration>,
    /// What each prompt token adds to a step [default: 25us]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    prefill_token_time: Option<Duration>,
    /// What each decoding sequence adds to a step [default: 6us]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    decode_token_time: Option<Duration>,
    /// What each token of a decoding sequence's context adds to a step [default: 50ns]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    context_token_time: Option<Duration>,
    /// Tokens that the KV cache holds [default: 450000]
    #[arg(long, value_name = "N")]
    kv_cache_tokens: Option<u64>,
    /// The most sequences in a step [default: 256]
    #[arg(long, value_name = "N")]
    max_num_seqs: Option<u32>,
    /// The most tokens in a step [default: 2048]
    #[arg(long, value_name = "N")]
    max_num_batched_tokens: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clients")]
struct ClientOptions {
    /// Give up on a request that has had no token for so long [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    client_timeout: Option<Duration>,
    /// Then send it again, up to so many times
    #[arg(long, value_name = "N", default_value_t = 0, requires = "client_timeout")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MOST_RETRIES))]
    client_retries: u32,
    /// Ask for whole answers, so that the gateway sees no first token
    #[arg(long)]
    no_stream: bool,
    /// Obey the trace's service_tier and tenant columns: flex goes last, and tenants share fairly
    #[arg(long, conflicts_with = "no_gateway")]
    service_tiers: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Measurement")]
struct MeasureOptions {
    /// A request attains if its first token comes within this time
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    deadline: Duration,
    /// The attainment for which the peers are tuned, and that of --objective
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = share)]
    goal: f64,
    /// How much of the beginning to ignore [default: 10m, or a fifth of a short trace]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    warm_up: Option<Duration>,
    /// How long to keep counting replicas after the last request
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    cool_down: Duration,
}

impl Options {
    pub(super) fn engine(&self) -> Option<Engine> {
        self.replica.engine
    }

    pub(super) fn has_profile(&self) -> bool {
        self.replica.profile.is_some() || self.replica.step_time.is_some()
    }

    /// `base` has the replica and the fleet's sizes, where no flag gives them.
    pub(super) fn scenario(&self, base: Scenario) -> anyhow::Result<Scenario> {
        let Self { fleet, objective, replica, clients, measure } = self;
        let delay = Target::QueueDelay(fleet.max_queue_delay);
        Ok(Scenario {
            profile: replica.profile(base.profile),
            settings: Settings {
                min_replicas: fleet.min_replicas,
                target: fleet.target_tokens_in_queue.map_or(delay, Target::TokensInQueue),
                objective: objective.objective.then(|| self.objective()).transpose()?,
                scale_down_delay: fleet.scale_down_delay,
                idle_timeout: fleet.idle_timeout,
                ..Settings::new(fleet.max_replicas.unwrap_or(base.settings.max_replicas))
            },
            cold_start: fleet.cold_start,
            initial_replicas: fleet.initial_replicas.unwrap_or(base.initial_replicas),
            warm_up: measure.warm_up,
            cool_down: measure.cool_down,
            deadline: measure.deadline,
            goal: measure.goal,
            gateway: !fleet.no_gateway,
            engine: replica.engine.unwrap_or(base.engine),
            embeddings: replica.embeddings || base.embeddings,
            client_timeout: clients.client_timeout,
            client_retries: clients.client_retries,
            unstreamed: clients.no_stream,
            service_tiers: clients.service_tiers,
            peers_on_time_first: objective.peers_on_time_first,
            restart_at: fleet.restart_at,
        })
    }

    fn objective(&self) -> anyhow::Result<Objective> {
        let (given, MeasureOptions { deadline, goal, .. }) = (&self.objective, &self.measure);
        ensure!(*goal < 1.0, "no fleet can promise 100%; give --objective a --goal such as 99.9%");
        ensure!((0.01..0.999_991).contains(goal), "an objective's --goal is from 1% to 99.999%");
        ensure!(!deadline.is_zero(), "--objective needs a --deadline above 0");
        ensure!(
            given.time_per_output_token != Some(Duration::ZERO),
            "--time-per-output-token must be above 0"
        );
        let mut objective = Objective::new(*deadline);
        objective.attainment = *goal;
        objective.max_late_wait = given.max_late_wait;
        objective.time_per_output_token = given.time_per_output_token;
        Ok(objective)
    }
}

impl ReplicaOptions {
    fn profile(&self, unnamed: Profile) -> Profile {
        let base = self.profile.unwrap_or(unnamed);
        let seconds = |given: Option<Duration>, own| given.map_or(own, |time| time.as_secs_f64());
        Profile {
            step_seconds: seconds(self.step_time, base.step_seconds),
            prefill_token_seconds: seconds(self.prefill_token_time, base.prefill_token_seconds),
            decode_token_seconds: seconds(self.decode_token_time, base.decode_token_seconds),
            context_token_seconds: seconds(self.context_token_time, base.context_token_seconds),
            kv_cache_tokens: self.kv_cache_tokens.unwrap_or(base.kv_cache_tokens),
            max_sequences: self.max_num_seqs.unwrap_or(base.max_sequences),
            batch_tokens: self.max_num_batched_tokens.unwrap_or(base.batch_tokens),
            ..base
        }
    }
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(duration <= LONGEST, "it must be at most 7 days");
    Ok(duration)
}

pub(super) fn positive(text: &str) -> anyhow::Result<f64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.with_context(|| format!("`{text}` is not a number above 0"))
}

fn share(text: &str) -> anyhow::Result<f64> {
    let share = match text.strip_suffix('%') {
        Some(percent) => positive(percent)? / 100.0,
        None => positive(text)?,
    };
    ensure!(share <= 1.0, "write it as 99% or 0.99");
    Ok(share)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_defaults_are_the_benchmarks_rules() {
        let matches =
            Options::augment_args(Command::new("simulate")).get_matches_from(["simulate"]);
        let options = Options::from_arg_matches(&matches).unwrap();
        assert_eq!(options.scenario(Scenario::default()).unwrap(), Scenario::default());
    }
}
