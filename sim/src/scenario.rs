//! The rules of a run, which are the same for every policy.

use std::time::Duration;

use weir_engines::Engine;
use weir_policy::Settings;

use crate::{Profile, Request, Sender, Trace};

const SHORTEST_CLIENT_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scenario {
    pub profile: Profile,
    /// The limits bind every policy. `scale_down_delay`, if set, also replaces the peers' holds.
    pub settings: Settings,
    pub cold_start: Duration,
    /// Ready when the trace begins. It is brought within the limits.
    pub initial_replicas: u32,
    /// How much of the beginning goes unmeasured: by default 600 s, or a fifth of a trace
    /// that is too short for that.
    pub warm_up: Option<Duration>,
    /// How long the run goes on after the last arrival.
    pub cool_down: Duration,
    /// A request attains when its first token comes within this time.
    pub deadline: Duration,
    /// The attainment for which the peers are tuned, from 0 to 1.
    pub goal: f64,
    /// Without a gateway each request goes at once to a replica drawn at random, as through a
    /// Service, and waits there.
    pub gateway: bool,
    /// Whose metrics the replicas export, and when. Under a measured profile they also take on its
    /// way of scheduling.
    pub engine: Engine,
    /// Requests end with their prompts, whatever output the trace gives them. Always so on TEI.
    pub embeddings: bool,
    /// How long a client waits for a first token before it hangs up; for ever by default.
    pub client_timeout: Option<Duration>,
    /// How many times it then tries again, at once.
    pub client_retries: u32,
    /// Clients ask for whole answers, so the gateway sees no first token.
    pub unstreamed: bool,
    /// The gateway obeys the trace's tenants and tiers, and attainment leaves flex requests out.
    pub service_tiers: bool,
    /// The peers' gateways order requests as Weir's does, and not by their arrival.
    pub peers_on_time_first: bool,
    /// When Weir's operator restarts, keeping only what it has in the Model's status.
    pub restart_at: Option<Duration>,
}

/// The benchmark's rules.
impl Default for Scenario {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            settings: Settings::new(40),
            cold_start: Duration::from_secs(120),
            initial_replicas: 10,
            warm_up: None,
            cool_down: Duration::ZERO,
            deadline: Duration::from_secs(5),
            goal: 0.99,
            gateway: true,
            engine: Engine::Weir,
            embeddings: false,
            client_timeout: None,
            client_retries: 0,
            unstreamed: false,
            service_tiers: false,
            peers_on_time_first: false,
            restart_at: None,
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScenarioError {
    #[error("the most replicas ({max}) must be at least 1, and no fewer than the fewest ({min})")]
    Limits { min: u32, max: u32 },
    #[error("a warm-up of {warm_up:.0} s leaves nothing of a {span:.0} s trace; shorten it")]
    WarmUp { warm_up: f64, span: f64 },
    #[error("a step must take some time, and have room for at least one sequence and one token")]
    Profile,
    #[error("a client must wait for at least 0.1 s before it gives up")]
    ClientTimeout,
}

impl Scenario {
    pub(crate) fn check(&self, trace: &Trace) -> Result<(), ScenarioError> {
        let (min, max) = (self.settings.min_replicas, self.settings.max_replicas);
        let (warm_up, span) = (self.warm_up_seconds(trace), trace.span());
        let profile = &self.profile;
        let room =
            profile.max_sequences.min(profile.batch_tokens) > 0 && profile.kv_cache_tokens > 0;
        if max < min.max(1) {
            Err(ScenarioError::Limits { min, max })
        } else if warm_up > span {
            Err(ScenarioError::WarmUp { warm_up, span })
        } else if !room || profile.step_seconds <= 0.0 {
            Err(ScenarioError::Profile)
        } else if self.client_timeout.is_some_and(|timeout| timeout < SHORTEST_CLIENT_TIMEOUT) {
            Err(ScenarioError::ClientTimeout)
        } else {
            Ok(())
        }
    }

    pub(crate) fn serves_embeddings(&self) -> bool {
        self.embeddings || self.engine == Engine::Tei
    }

    /// Only a gateway can tell tenants and tiers apart.
    pub(crate) fn sender(&self, trace: &Trace, index: usize) -> Sender {
        if self.service_tiers && self.gateway { trace.sender(index) } else { Sender::default() }
    }

    /// A request of the trace as the engines see it. An embedding is its one token of output.
    pub(crate) fn served(&self, request: Request) -> Request {
        if self.serves_embeddings() { Request { output_tokens: 1, ..request } } else { request }
    }

    /// The replica-seconds that these requests take by the formula, when every step is full.
    pub(crate) fn least_seconds(&self, requests: &[Request]) -> f64 {
        self.profile.least_seconds(requests.iter().map(|&request| self.served(request)))
    }

    pub fn warm_up_seconds(&self, trace: &Trace) -> f64 {
        self.warm_up.map_or((trace.span() / 5.0).min(600.0), |given| given.as_secs_f64())
    }

    /// The mean size of a fleet that is always full, starts at once and keeps no deadline. It
    /// follows the profile's formula, and so knows nothing of cache hits.
    pub fn limit(&self, trace: &Trace) -> f64 {
        let start = self.warm_up_seconds(trace);
        let minutes = ((trace.span() - start) / 60.0) as usize + 1;
        // Minute by minute, because work of different hours cannot share a step.
        let seconds: f64 = (0..minutes)
            .map(|minute| start + minute as f64 * 60.0)
            .map(|from| self.least_seconds(trace.between(from, from + 60.0)))
            .sum();
        seconds / (trace.span() + self.cool_down.as_secs_f64() - start).max(1.0)
    }
}
