//! One surge from its start to its end, and the rate at which work arrives in it.

use crate::surge::Scene;

/// Demand that jumps to this multiple of what it was makes the past a poor guide.
const LEAP: f64 = 2.0;
/// A leap's rate is watched for longer, until its standard error is this share of it.
const PRECISION: f64 = 0.05;
/// With no queue to confirm it, a rate rests on the price of answers that have only begun. If they
/// are shorter than before, that shows within this long.
const UNCONFIRMED_SECONDS: f64 = 15.0;

/// How long a rate must be watched before it is acted on in full.
pub(crate) fn measuring_seconds(cold_start: f64) -> f64 {
    (cold_start.sqrt() * 1.1).min(15.0)
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Episode {
    pub seconds: f64,
    pub peak_pressure: f64,
    /// When no pod was left starting, in the episode's seconds.
    pub staffed_at: f64,
    /// The demand of the minutes before.
    before: f64,
    /// Leaves out the second in which the episode began.
    recent: Rate,
    watched_seconds: f64,
    /// The rate when it had first been watched for long enough.
    measured: Option<f64>,
    /// The time and the queue's work when the last newcomer had taken its first batch.
    baseline: Option<(f64, f64)>,
}

/// Mean demand over some seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rate {
    pub demand: f64,
    pub seconds: f64,
}

impl Episode {
    pub(crate) fn begin(scene: &Scene) -> Self {
        let mut episode = Self { before: scene.forecast.mean_over(256.0), ..Self::default() };
        episode.watch_queue(scene);
        episode
    }

    /// Returns the rate of a leap, at the moment when it has been measured.
    pub(crate) fn go_on(
        &mut self,
        scene: &Scene,
        demand: Option<f64>,
        seconds: f64,
    ) -> Option<Rate> {
        self.seconds += seconds;
        if let Some(demand) = demand {
            let (recent, memory) = (&mut self.recent, 3.0 * measuring_seconds(scene.cold_start));
            self.watched_seconds += seconds;
            recent.seconds = (recent.seconds + seconds).min(memory).max(seconds);
            recent.demand += (demand - recent.demand) * seconds / recent.seconds;
        }
        self.watch_queue(scene);
        if self.measured.is_some() || self.watched_seconds < self.seconds_to_watch(scene) {
            return None;
        }
        self.measured = Some(self.recent.demand);
        self.is_leap().then_some(self.recent)
    }

    fn watch_queue(&mut self, scene: &Scene) {
        self.peak_pressure = self.peak_pressure.max(scene.queue.pressure);
        if scene.seen.desired > scene.seen.ready() {
            (self.staffed_at, self.baseline) = (self.seconds, None);
        } else if self.seconds - self.staffed_at >= measuring_seconds(scene.cold_start) {
            self.baseline = self.baseline.or(scene.queue.work.map(|work| (self.seconds, work)));
        }
    }

    /// A few large requests a second take longer to count, but not at much cost to the cold start.
    fn seconds_to_watch(&self, scene: &Scene) -> f64 {
        let least = measuring_seconds(scene.cold_start);
        if self.peak_pressure <= 1.0 {
            return UNCONFIRMED_SECONDS;
        }
        let most = (2.5 * least).min(scene.cold_start / 3.0).max(least);
        let Rate { demand, seconds } = self.recent;
        // A plain mean is as noisy as a fading one with half its span.
        let vague = scene.forecast.noise_at(demand, seconds / 2.0) > PRECISION * demand;
        if vague && demand > LEAP * self.before { most } else { least }
    }

    pub(crate) fn is_leap(&self) -> bool {
        self.measured.is_some_and(|rate| rate > LEAP * self.before)
    }

    /// The rate of arrival, once enough of it has been seen, less what noise may have added.
    pub(crate) fn rate(&self, scene: &Scene) -> Option<f64> {
        let Rate { demand, seconds } = self.recent;
        self.measured.map(|_| match self.is_leap() {
            // The forecast started afresh with the leap, and has the longer memory.
            true => scene.forecast.level(),
            false => (demand - scene.forecast.noise(seconds).min(0.04 * demand)).max(0.0),
        })
    }

    /// The rate's standard error, as a share of it.
    pub(crate) fn doubt(&self, scene: &Scene) -> f64 {
        scene.forecast.noise(self.recent.seconds) / self.recent.demand.max(1.0)
    }

    /// The replicas that are ready serve more than arrives.
    pub(crate) fn is_outpaced(&self, scene: &Scene) -> bool {
        self.measured.is_some() && self.recent.demand < f64::from(scene.seen.ready())
    }

    /// Every replica has come, and the queue neither falls nor grows. Clients that wait for one
    /// answer before they ask again do this: they send just what is served, and hide their demand.
    pub(crate) fn is_standing(&self, scene: &Scene) -> bool {
        self.baseline.zip(scene.queue.work).is_some_and(|((then, before), work)| {
            let seconds = self.seconds - then;
            let served = seconds * f64::from(scene.seen.ready());
            seconds >= scene.cold_start / 3.0 && (-0.03..0.1).contains(&((work - before) / served))
        })
    }

    /// The factor by which demand has risen since it was measured. That of such clients follows
    /// the fleet; that of others does not.
    pub(crate) fn growth(&self, scene: &Scene) -> f64 {
        self.measured.map_or(1.0, |rate| scene.forecast.level() / rate.max(0.01))
    }
}
