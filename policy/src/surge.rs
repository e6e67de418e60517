//! What to do when the plan has fallen short: the queue is over its target, or demand has left
//! the fleet so far behind that it soon will be.
//!
//! There are two steps. The first comes at once and is modest, since one second cannot tell a
//! heap of requests from a new rate. The second comes when the rate has been measured, and goes
//! all the way.

use crate::episode::{Episode, Rate};
use crate::forecast::Forecast;
use crate::queue::Queue;
use crate::{Observation, ReplicaState, Target};

/// Beyond the arrivals, to work off the backlog. More would be idle soon after it came.
const CATCH_UP: f64 = 0.15;
/// Demand over the ready replicas at which a surge begins, whatever the queue.
const OUTRUN: f64 = 1.2;
/// Under steady demand, a queue up to this multiple of its target is chance.
const STEADY_TOLERANCE: f64 = 2.0;
const TOLERANCE_MEMORY_SECONDS: f64 = 3600.0;
/// A backlog's answers begin together, and so end together. Their waves last about this long.
const ECHO_SECONDS: f64 = 600.0;
/// A surge that ended with no queue was a false alarm, and stays in the averages about this long.
const FALSE_ALARM_SECONDS: f64 = 20.0;

/// What a surge is judged by.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub seen: &'a Observation<'a>,
    pub queue: &'a Queue,
    pub forecast: &'a Forecast,
    pub target: Target,
    pub cold_start: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Surge {
    episode: Option<Episode>,
    /// The pressure of bursts that passed before a new replica could have helped.
    tolerated: f64,
    /// What is left of the last leap's echo, and of the last false alarm.
    echo_seconds: f64,
    false_alarm_seconds: f64,
}

/// How far the plan may believe the forecast.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trust {
    /// Set around a surge. A heap of work that comes all at once looks for a moment like an
    /// enormous rate.
    pub most_demand: Option<f64>,
    /// Whether a movement of the averages is one of the traffic, and no leap or echo of a leap.
    pub in_trend: bool,
}

/// The size that a surge calls for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub size: f64,
    /// How long the surge has lasted.
    pub seconds: f64,
    /// The rate of arrival, once it has been measured.
    pub rate: Option<f64>,
    /// The work that will still be waiting when a replica started now is ready.
    pub work_left: Option<f64>,
    /// The factor by which the fleet must be too small to grow again. Once help is on its way or
    /// the queue is falling, a small correction is only noise.
    pub dead_band: f64,
    pub standing: bool,
}

impl Surge {
    /// Returns the rate of a leap, at the moment when it has been measured.
    pub(crate) fn observe(
        &mut self,
        scene: &Scene,
        demand: Option<f64>,
        seconds: f64,
    ) -> Option<Rate> {
        let leaping = self.episode.is_some_and(|episode| episode.is_leap());
        self.echo_seconds = if leaping { ECHO_SECONDS } else { self.echo_seconds - seconds };
        self.false_alarm_seconds -= seconds;
        self.tolerated *= (-seconds / TOLERANCE_MEMORY_SECONDS).exp();
        let capacity = f64::from(scene.seen.ready().max(1));
        let demand_now = scene.forecast.level().min(scene.forecast.mean_over(0.0));
        let outrun = demand_now > OUTRUN * capacity;
        if scene.queue.pressure <= 1.0 && !outrun {
            let ended = self.episode.take()?;
            if ended.seconds < scene.cold_start / 2.0 {
                self.tolerated = self.tolerated.max(ended.peak_pressure);
            }
            if ended.peak_pressure <= 1.0 {
                self.false_alarm_seconds = FALSE_ALARM_SECONDS;
            }
            return None;
        }
        let Some(episode) = &mut self.episode else {
            self.episode = Some(Episode::begin(scene));
            return None;
        };
        episode.go_on(scene, demand, seconds)
    }

    pub(crate) fn trust(&self, scene: &Scene) -> Trust {
        let ready = f64::from(scene.seen.ready());
        let rate = self.episode.map(|episode| episode.rate(scene));
        let most_demand = rate.map(|rate| match rate {
            None => ready,
            // A jump looks like a steep trend, and is none.
            Some(rate) if rate > 1.5 * ready => rate,
            Some(rate) => rate * 1.25,
        });
        let false_alarm = self.false_alarm_seconds > 0.0;
        Trust {
            most_demand: most_demand.or(false_alarm.then_some(ready)),
            in_trend: rate != Some(None) && !false_alarm && !self.is_echoing(),
        }
    }

    fn is_echoing(&self) -> bool {
        self.echo_seconds > 0.0 || self.episode.is_some_and(|episode| episode.is_leap())
    }

    pub(crate) fn need(&self, scene: &Scene) -> Option<Need> {
        let (episode, Scene { seen, queue, cold_start, .. }) = (self.episode?, *scene);
        let (ready, rate) = (f64::from(seen.ready()), episode.rate(scene));
        let net_inflow = rate.unwrap_or(ready) * cold_start - supply(seen, cold_start);
        let work_left = queue.work.map(|work| (work + net_inflow).max(0.0));
        let clearing = work_left.unwrap_or(0.0) / cold_start.max(10.0);
        // Pods that cannot start make the backlog grow, and more of them would not shrink it.
        let stuck = seen.count(|state| is_stuck(state, cold_start)) > 0;
        let standing = episode.is_standing(scene);
        let falling = !standing && episode.is_outpaced(scene);
        // Once a leap's backlog is gone, full batches let the queue touch its target again.
        let aftershock = self.is_echoing() && !episode.is_leap();

        let for_backlog = if stuck { 0.0 } else { clearing };
        let for_arrivals = rate.map_or(0.0, |rate| rate + clearing.min(CATCH_UP * rate));
        let for_target = match scene.target {
            Target::TokensInQueue(each) if queue.work.is_none() => queue.tokens / each.max(1.0),
            _ if standing => {
                ready * queue.pressure.sqrt().min(episode.growth(scene).powi(2)).min(2.0)
            }
            _ if falling || episode.staffed_at > 0.0 => 0.0,
            _ if aftershock && scene.forecast.level() < ready => 0.0,
            _ => ready + 1.0,
        };
        // A request runs on one replica, however large it is.
        let one_each = ready + queue.requests.max(1.0);
        let size = if self.will_pass(&episode, scene) {
            0.0
        } else {
            for_backlog.max(for_target).min(one_each).max(for_arrivals)
        };
        let in_hand =
            rate.is_some() && !standing && (falling || aftershock || episode.staffed_at > 0.0);
        let dead_band = if in_hand { (1.08 + 2.0 * episode.doubt(scene)).min(1.2) } else { 1.0 };
        Some(Need { size, seconds: episode.seconds, rate, work_left, dead_band, standing })
    }

    /// Whether this looks like one of the bursts that end by themselves. A target in tokens is
    /// taken at its word.
    fn will_pass(&self, episode: &Episode, scene: &Scene) -> bool {
        let steady_traffic = scene.forecast.is_steady() && scene.forecast.level() > 0.1;
        let usual =
            if steady_traffic { self.tolerated.max(STEADY_TOLERANCE) } else { self.tolerated };
        matches!(scene.target, Target::QueueDelay(_))
            && (1.0..=usual).contains(&episode.peak_pressure)
            && episode.seconds
                < (scene.cold_start / 2.0).max(if steady_traffic { 60.0 } else { 0.0 })
            && scene.forecast.level() < f64::from(scene.seen.ready())
    }
}

/// The work that the pods already asked for will do within one cold start.
fn supply(seen: &Observation, cold_start: f64) -> f64 {
    let seconds = seen.replicas.iter().map(|replica| match replica.state {
        ReplicaState::Ready(_) => cold_start,
        ReplicaState::Starting { age } | ReplicaState::Unschedulable { age } => {
            age.as_secs_f64().min(cold_start)
        }
        ReplicaState::Failing | ReplicaState::Draining(_) => 0.0,
    });
    seconds.sum()
}

fn is_stuck(state: &ReplicaState, cold_start: f64) -> bool {
    match state {
        ReplicaState::Starting { age } => age.as_secs_f64() > cold_start,
        ReplicaState::Unschedulable { .. } | ReplicaState::Failing => true,
        ReplicaState::Ready(_) | ReplicaState::Draining(_) => false,
    }
}
