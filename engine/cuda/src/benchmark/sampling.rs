//! The sampling kernel alone. Each row has a block to itself, so one row's time is a batch's
//! until there are more rows than multiprocessors.

use std::sync::Arc;

use serde::Serialize;
use weir_compute::{Backend, Error, SampleRow};

use super::{Workload, seconds_each};
use crate::Cuda;
use crate::device::Device;

/// Seconds for one row. The filters are on top of a temperature.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sampling {
    pub greedy: f64,
    pub temperature: f64,
    pub top_k: f64,
    pub top_p: f64,
}

pub(super) fn seconds(device: &Arc<dyn Device>, workload: &Workload) -> Result<Sampling, Error> {
    let vocab = workload.model.vocab_size;
    let mut cuda = Cuda::on(device.clone(), workload.settings())?;
    let mut logits = cuda.logits_buffer(vocab)?;
    // Probabilities fall as a power of the rank, as a model's do, and a prime scatters the ranks.
    let logit = |token: usize| -1.5 * ((token * 7919 % vocab + 1) as f32).ln();
    cuda.write_buffer(&(0..vocab).map(logit).collect::<Vec<_>>(), &mut logits)?;
    let mut time = |row: SampleRow| {
        cuda.sample(&mut logits, &[row], &mut Vec::new())?;
        seconds_each(device, 10 * workload.repeats, || logits.resample(1))
    };
    let warm = || SampleRow { temperature: 1.0, uniform: 0.5, ..SampleRow::default() };
    Ok(Sampling {
        greedy: time(SampleRow::default())?,
        temperature: time(warm())?,
        top_k: time(SampleRow { top_k: 50, ..warm() })?,
        top_p: time(SampleRow { top_p: 0.95, ..warm() })?,
    })
}
