//! An engine's histogram of latencies, as its sidecar passes it on.

use serde::{Deserialize, Serialize};

use crate::exposition::Exposition;
use crate::load::are_counts;

/// Engines have 20 to 40.
const MOST_BUCKETS: usize = 128;

/// Counts since the engine started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Histogram {
    /// Each finite upper bound, in rising order, with the observations up to it.
    pub buckets: Vec<(f64, f64)>,
    pub count: f64,
}

impl Histogram {
    /// The sum over the series of the histogram `name`, if that is a plausible one.
    pub fn read(scrape: &Exposition<'_>, name: &str) -> Option<Self> {
        let mut histogram = Self::default();
        for sample in scrape.samples(&format!("{name}_bucket")) {
            let bound: f64 = sample.label("le")?.parse().ok()?;
            let buckets = &mut histogram.buckets;
            match buckets.binary_search_by(|(known, _)| known.total_cmp(&bound)) {
                _ if bound == f64::INFINITY => histogram.count += sample.value,
                Ok(place) => buckets[place].1 += sample.value,
                Err(_) if buckets.len() == MOST_BUCKETS => return None,
                Err(place) => buckets.insert(place, (bound, sample.value)),
            }
        }
        Some(histogram).filter(Self::is_plausible)
    }

    pub fn is_plausible(&self) -> bool {
        let bounds = self.buckets.iter().map(|(bound, _)| *bound);
        let counts = self.buckets.iter().map(|(_, count)| *count).chain([self.count]);
        (1..=MOST_BUCKETS).contains(&self.buckets.len())
            && are_counts(bounds.clone().chain(counts.clone()))
            && bounds.is_sorted_by(|lower, upper| lower < upper)
            && counts.is_sorted()
    }

    /// The observations over `limit`, taking those of its bucket to be spread evenly. All that
    /// are past the last bound count as over it.
    pub fn above(&self, limit: f64) -> f64 {
        let (mut lower, mut above_lower) = (0.0, self.count);
        for &(upper, up_to) in &self.buckets {
            let above_upper = self.count - up_to;
            if limit < upper {
                let part = (limit - lower) / (upper - lower);
                return above_lower * (1.0 - part) + above_upper * part;
            }
            (lower, above_lower) = (upper, above_upper);
        }
        above_lower
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(buckets: impl IntoIterator<Item = (usize, impl ToString, f64)>) -> Option<Histogram> {
        let mut text = "# TYPE wait histogram\n".to_owned();
        for (engine, bound, count) in buckets {
            let bound = bound.to_string();
            text += &format!("wait_bucket{{engine=\"{engine}\",le=\"{bound}\"}} {count}\n");
        }
        Histogram::read(&Exposition::parse(&text).unwrap(), "wait")
    }

    #[test]
    fn series_are_summed_and_a_limit_between_bounds_is_interpolated() {
        let first = [(0, "1", 30.0), (0, "5", 50.0), (0, "+Inf", 55.0)];
        let second = [(1, "5.0", 40.0), (1, "1.0", 20.0), (1, "+Inf", 45.0)];
        let histogram = read(first.into_iter().chain(second)).unwrap();
        assert_eq!(histogram.count, 100.0);
        let above = [0.5, 1.0, 2.0, 5.0, 60.0].map(|limit| histogram.above(limit));
        assert_eq!(above, [75.0, 50.0, 40.0, 10.0, 10.0]);
    }

    #[test]
    fn a_histogram_that_is_empty_unordered_or_too_long_is_unknown() {
        assert_eq!(read([(0, "+Inf", 5.0)]), None);
        assert_eq!(read([(0, "1", 5.0), (0, "2", 4.0), (0, "+Inf", 5.0)]), None);
        assert_eq!(read([(0, "1", 5.0)]), None);
        assert_eq!(read([(0, "NaN", 0.0), (0, "+Inf", 5.0)]), None);
        assert_eq!(read([(0, "1", f64::NAN), (0, "+Inf", 5.0)]), None);
        assert_eq!(read((0..=MOST_BUCKETS).map(|bound| (0, bound, 0.0))), None);
    }
}
