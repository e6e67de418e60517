//! What the Model's owner asks of the autoscaler.

use std::time::Duration;

use weir_metrics::Objective;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(15);

/// A Model's `spec.autoscaling`. It may change between any two decisions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// The minimum that a schedule asks for now, or within one cold start; 0 outside its windows.
    pub scheduled_replicas: u32,
    /// Has no effect under an `objective`, from which a target follows.
    pub target: Target,
    pub objective: Option<Objective>,
    /// How long demand must stay low before the fleet shrinks. `None` lets it follow from the
    /// cold start, which is what a mistaken shrink costs.
    pub scale_down_delay: Option<Duration>,
    /// How long a Model with `min_replicas: 0` keeps its last replica without a request.
    pub idle_timeout: Duration,
    /// How long a pod may be unschedulable before the Model says that it is limited.
    pub provision_timeout: Duration,
}

/// How much waiting is acceptable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The time a request may wait for its turn.
    QueueDelay(Duration),
    /// The tokens that may wait, for each replica.
    TokensInQueue(f64),
}

impl Settings {
    /// The defaults of the `Model` resource.
    pub fn new(max_replicas: u32) -> Self {
        Self {
            min_replicas: 1,
            max_replicas,
            scheduled_replicas: 0,
            objective: None,
            target: Target::QueueDelay(Duration::from_secs(2)),
            scale_down_delay: None,
            idle_timeout: DEFAULT_TIMEOUT,
            provision_timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn fewest_replicas(&self) -> u32 {
        self.min_replicas.max(self.scheduled_replicas)
    }

    /// In seconds. A `scale_down_delay` takes the place of the autoscaler's `own` hold.
    pub(crate) fn delay_or(&self, own: f64) -> f64 {
        self.scale_down_delay.map_or(own, |delay| delay.as_secs_f64())
    }

    /// After so long without a request the fleet goes to its minimum, whatever peaks it has seen.
    pub(crate) fn idle_limit(&self) -> Option<Duration> {
        match self.min_replicas {
            0 => Some(self.idle_timeout),
            _ => self.scale_down_delay.is_none().then_some(DEFAULT_TIMEOUT),
        }
    }

    /// Half of an objective's time is for waiting, and the rest for computing the prompt.
    pub(crate) fn queue_target(&self) -> Target {
        self.objective.map_or(self.target, |it| Target::QueueDelay(it.time_to_first_token / 2))
    }

    /// In seconds.
    pub(crate) fn time_per_output_token(&self) -> Option<f64> {
        Some(self.objective?.time_per_output_token?.as_secs_f64())
    }
}
