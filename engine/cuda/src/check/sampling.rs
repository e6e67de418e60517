//! The sampling kernel against [`sample_row`], one feature at a time and then all together.

use weir_compute::{Adjustment, Backend, Error, SampleRow, Sampled, sample_row};

use super::{Case, Random, mismatch};
use crate::Cuda;

/// The kernel sums weights in F32 and the definition in F64, so a draw or a `top_p` this
/// close to the edge of a token may fall on either side.
const NUDGES: [f32; 3] = [0.0, -2e-6, 2e-6];

pub(super) fn check(cuda: &mut Cuda, case: &Case) -> Result<(), Error> {
    let mut random = Random::new(case.dtype);
    let mut buffer = cuda.logits_buffer(case.vocab)?;
    let examples = examples(&mut random, case.vocab);
    let at_once = case.settings().limits.max_sequences;
    for (round, examples) in examples.chunks(at_once).enumerate() {
        let (logits, rows): (Vec<_>, Vec<_>) = examples.iter().cloned().unzip();
        let mut sampled = Vec::new();
        cuda.write_buffer(&logits.concat(), &mut buffer)?;
        cuda.sample(&mut buffer, &rows, &mut sampled)?;
        for (index, (logits, row)) in examples.iter().enumerate() {
            let expected = |draw: f32, top_p: f32| {
                let nudged = SampleRow {
                    uniform: row.uniform + draw,
                    top_p: row.top_p + top_p,
                    ..row.clone()
                };
                sample_row(&mut logits.clone(), &nudged)
            };
            let actual = &sampled[index];
            if !NUDGES.iter().any(|&a| NUDGES.iter().any(|&b| agree(actual, &expected(a, b)))) {
                let (example, expected) = (round * at_once + index, expected(0.0, 0.0));
                let detail = format!("{actual:?} for {expected:?} in example {example}");
                return Err(mismatch("sampling", detail));
            }
        }
    }
    Ok(())
}

fn agree(actual: &Sampled, expected: &Sampled) -> bool {
    let parts = |sampled: &Sampled| -> Vec<(u32, f32)> {
        let all = sampled.logprobs.iter().map(|it| [&[(0, it.chosen)], &it.top[..]].concat());
        all.flatten().collect()
    };
    let close = |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-3;
    let (ours, theirs) = (parts(actual), parts(expected));
    (actual.token, actual.corrupted) == (expected.token, expected.corrupted)
        && ours.len() == theirs.len()
        && ours.iter().zip(&theirs).all(close)
}

/// Logits with their rows. Rounded to 16 bits, they are full of ties.
fn examples(random: &mut Random, vocab: usize) -> Vec<(Vec<f32>, SampleRow)> {
    let greedy = SampleRow::default;
    let warm = |uniform| SampleRow { temperature: 0.8, uniform, ..greedy() };
    let adjustments: Vec<Adjustment> = (0..vocab as u32 + 2)
        .filter(|token| token % 8 != 5)
        .map(|token| {
            let bias = random.below(64) as f32 / 16.0 - 2.0;
            Adjustment { token, repetition_penalty: 1.0 + (token % 3) as f32, bias }
        })
        .collect();
    // A word short, so that the last tokens are not allowed.
    let mask: Vec<u32> = (1..vocab.div_ceil(32)).map(|_| random.below(u32::MAX as usize)).collect();
    let everything = SampleRow {
        top_k: 20,
        top_p: 0.8,
        min_p: 0.05,
        adjustments: adjustments.clone(),
        mask: Some(mask.clone()),
        logprobs: Some(3),
        ..warm(0.7)
    };
    let last = vocab - 1;
    let rows = [
        (greedy(), None),
        (SampleRow { logprobs: Some(2), ..greedy() }, Some((last, f32::NAN))),
        (SampleRow { logprobs: Some(5), ..greedy() }, Some((last, 9.0))),
        (warm(0.5), Some((vocab / 2, f32::INFINITY))),
        (warm(0.0), Some((0, f32::NEG_INFINITY))),
        (SampleRow { logprobs: Some(0), ..warm(0.41) }, None),
        (SampleRow { top_k: 7, ..warm(0.93) }, None),
        (SampleRow { top_p: 0.6, ..warm(0.27) }, None),
        (SampleRow { min_p: 0.3, ..warm(0.62) }, None),
        (SampleRow { adjustments, ..greedy() }, None),
        (SampleRow { mask: Some(mask), ..warm(0.85) }, Some((last, 30.0))),
        (SampleRow { mask: Some(Vec::new()), ..warm(0.5) }, None),
        (everything, None),
    ];
    let with_logits = |(row, planted): (SampleRow, Option<(usize, f32)>)| {
        let mut logits = random.weight(1, vocab, -6.0, 6.0).to_f32();
        if let Some((token, logit)) = planted {
            logits[token] = logit;
        }
        (logits, row)
    };
    rows.into_iter().map(with_logits).chain(edges(vocab)).collect()
}

/// Logits that fall from each token to the next, and a draw of the last one kept. Where they fall
/// by a hair, a threshold that is wrong in any bit shows. The filters keep a few tokens, or most.
fn edges(vocab: usize) -> impl Iterator<Item = (Vec<f32>, SampleRow)> {
    let (hair, few, most) = (2e-5, vocab / 9, vocab - vocab / 8);
    let filters = [
        (hair, few, 1.0),
        (hair, most, 1.0),
        (hair, 0, 0.1234),
        (hair, 0, 0.9),
        (hair, few, 0.7),
        (hair, most, 0.2),
        (0.5, 1, 1.0),
        (0.5, 2, 0.9),
    ];
    filters.into_iter().map(move |(fall, top_k, top_p)| {
        let logits = (0..vocab).map(|token| -fall * token as f32).collect();
        let row = SampleRow { temperature: 1.0, uniform: 0.999_99, ..SampleRow::default() };
        (logits, SampleRow { top_k, top_p, ..row })
    })
}
