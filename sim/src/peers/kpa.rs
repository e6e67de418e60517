//! Knative's Pod Autoscaler, on requests in flight.

use std::collections::VecDeque;

use super::StabilizationWindow;
use crate::fleet::Fleet;
use crate::run::Autoscaler;

const PERIOD: u64 = 2;
const STABLE_WINDOW: usize = 60;
const PANIC_WINDOW: usize = 6;

pub(crate) struct Kpa {
    target: f64,
    hold: StabilizationWindow,
    /// Requests in flight each second, the newest first.
    concurrency: VecDeque<f64>,
    panic: Option<Panic>,
}

#[derive(Clone, Copy)]
struct Panic {
    renewed: u64,
    peak: u32,
}

impl Kpa {
    pub(crate) fn new(target: f64, hold_seconds: u64) -> Self {
        Self {
            target,
            hold: StabilizationWindow::new(hold_seconds),
            concurrency: VecDeque::new(),
            panic: None,
        }
    }

    fn observe(&mut self, requests: f64) {
        self.concurrency.truncate(STABLE_WINDOW - 1);
        self.concurrency.push_front(requests);
    }

    fn size_over(&self, window: usize) -> u32 {
        let samples = window.min(self.concurrency.len());
        let mean = self.concurrency.iter().take(samples).sum::<f64>() / samples as f64;
        (mean / self.target).ceil() as u32
    }

    fn recommend(&mut self, second: u64, ready: u32) -> u32 {
        let ready = ready.max(1);
        let (stable, urgent) = (self.size_over(STABLE_WINDOW), self.size_over(PANIC_WINDOW));
        if urgent >= 2 * ready {
            self.panic = Some(Panic { renewed: second, peak: self.panic.map_or(0, |p| p.peak) });
        }
        self.panic.take_if(|panic| second - panic.renewed > STABLE_WINDOW as u64);
        let mut size = stable.max(ready / 2);
        if let Some(panic) = &mut self.panic {
            panic.peak = panic.peak.max(size).max(urgent);
            size = panic.peak;
        }
        self.hold.apply(second, size)
    }
}

impl Autoscaler for Kpa {
    fn decide(&mut self, second: u64, fleet: &Fleet) -> (u32, Option<String>) {
        if second == 0 {
            // It starts in panic, so that it cannot shrink before it has seen a window.
            self.panic = Some(Panic { renewed: 0, peak: fleet.desired() });
        }
        self.observe(fleet.gauges().requests);
        let due = second.is_multiple_of(PERIOD);
        (if due { self.recommend(second, fleet.ready()) } else { fleet.desired() }, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_brings_panic_whose_peak_lasts_a_minute() {
        let mut kpa = Kpa::new(10.0, 0);
        let sizes: Vec<u32> = (0..200)
            .map(|second| {
                kpa.observe(if (60..66).contains(&second) { 100.0 } else { 20.0 });
                kpa.recommend(second, 2)
            })
            .collect();
        assert_eq!([sizes[59], sizes[65], sizes[125], sizes[135]], [2, 10, 10, 2]);
    }
}
