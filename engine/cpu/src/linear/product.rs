//! Cutting a matrix product into tasks for threads and tiles for registers.
//!
//! A task multiplies one strip of weights by one block of rows, a tile at a time. The block
//! stays in the second-level cache while a thread works through neighbouring strips.

use super::format::{Format, GROUP, PLANES, STRIP, VECTORS};
use super::{Matrix, Strip};
use crate::math;
use crate::memory::{CACHE_LINE, Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{LANES, Simd, prefetch};

/// Half of the smallest second-level cache on current servers.
const BLOCK_BYTES: usize = 256 << 10;

/// With fewer tiles to a block, reading the weights again would cost more than it saves.
const FEWEST_TILES: usize = 8;

pub(crate) struct Operands<'a> {
    pub(crate) input: &'a [f32],
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) out: &'a mut [f32],
    /// At least [`Matrix::scratch_bytes`].
    pub(crate) scratch: &'a mut Region,
}

const TALLEST_TILE: usize = 8;

/// Enough sums to keep the multipliers busy, and few enough to stay in registers.
const fn tile_rows<S: Simd>() -> usize {
    if S::WIDE { TALLEST_TILE } else { 6 }
}

pub(super) fn multiply<S: Simd, F: Format>(
    simd: S,
    pool: &mut Pool,
    matrix: &Matrix,
    operands: Operands,
) {
    let Operands { input, bias, out, scratch } = operands;
    let (outputs, inputs) = (matrix.outputs, matrix.inputs);
    let rows = input.len() / inputs;
    if rows == 0 {
        return;
    }
    let groups = inputs.div_ceil(GROUP);
    let tile_len = tile_rows::<S>() * groups;
    let prepared = &mut scratch.as_mut_slice::<F::Input>()[..rows * groups];
    pool.for_each_chunk(prepared, tile_len, input.len(), |index, tile| {
        let input = &input[index * tile_rows::<S>() * inputs..];
        simd.enable(
            #[inline(always)]
            || prepare_tile::<F>(input, inputs, tile),
        );
    });

    let tiles = rows.div_ceil(tile_rows::<S>());
    let blocks = size_of_val(prepared).div_ceil(BLOCK_BYTES).min(tiles.div_ceil(FEWEST_TILES));
    let strips = outputs.div_ceil(STRIP);
    let out = Disjoint::new(out);
    pool.run(blocks * strips, rows * inputs * outputs, &|_, task| {
        let (block, strip) = (task / strips, task % strips);
        let (weights, first_out) = (matrix.strip::<F>(strip), out.as_ptr());
        let tiles = tiles * block / blocks..tiles * (block + 1) / blocks;
        let mut next_strip = Lookahead::after(weights, tiles.len());
        let columns = strip * STRIP..outputs.min((strip + 1) * STRIP);
        let mut sums = [[[0.0; LANES]; VECTORS]; TALLEST_TILE];
        for tile in tiles {
            let inputs = &prepared[tile * tile_len..prepared.len().min((tile + 1) * tile_len)];
            let sums = &mut sums[..inputs.len() / groups];
            // Rows lie far apart, and the writes would each wait for memory.
            for row in (tile * tile_rows::<S>()..).take(sums.len()) {
                for column in columns.clone().step_by(LANES) {
                    prefetch(first_out.wrapping_add(row * outputs + column));
                }
            }
            multiply_tile::<S, F>(simd, inputs, weights, &mut next_strip, sums);
            for (row, sums) in (tile * tile_rows::<S>()..).zip(sums) {
                // SAFETY: these rows are in this task's block and these columns in its strip.
                let out =
                    unsafe { out.part(row * outputs + columns.start..row * outputs + columns.end) };
                write(sums.as_flattened(), bias.map(|bias| &bias[columns.clone()]), out);
            }
        }
    });
}

/// Interleaves the rows group by group, so that a tile reads its inputs in one stream.
#[inline(always)]
fn prepare_tile<F: Format>(input: &[f32], width: usize, tile: &mut [F::Input]) {
    let rows = tile.len() / width.div_ceil(GROUP);
    for (row, values) in input.chunks(width).take(rows).enumerate() {
        let (groups, rest) = values.as_chunks();
        for (group, values) in groups.iter().enumerate() {
            F::prepare(values, &mut tile[group * rows + row]);
        }
        if !rest.is_empty() {
            let mut padded = [0.0; GROUP];
            padded[..rest.len()].copy_from_slice(rest);
            F::prepare(&padded, &mut tile[groups.len() * rows + row]);
        }
    }
}

#[inline(always)]
fn write(sums: &[f32], bias: Option<&[f32]>, out: &mut [f32]) {
    // Of a known length, a copy is a few moves rather than a call.
    match (out.first_chunk_mut::<STRIP>(), sums.first_chunk()) {
        (Some(out), Some(sums)) => *out = *sums,
        _ => out.copy_from_slice(&sums[..out.len()]),
    }
    if let Some(bias) = bias {
        math::add(out, bias);
    }
}

/// Fetches the next strip a little at a time, so that memory is read while tiles compute.
struct Lookahead {
    next: [*const u8; PLANES],
    lines_per_group: usize,
}

impl Lookahead {
    fn after<Share>(strip: [&[Share]; PLANES], tiles: usize) -> Self {
        // One tile alone waits for memory anyway, and the processor's own fetching is faster.
        let lines = if tiles > 1 { size_of::<Share>() / CACHE_LINE } else { 0 };
        let next = strip.map(|plane| plane.as_ptr_range().end.cast());
        Self { next, lines_per_group: lines.div_ceil(tiles) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        for _ in 0..self.lines_per_group {
            for next in &mut self.next {
                prefetch(*next);
                *next = next.wrapping_add(CACHE_LINE);
            }
        }
    }
}

type StripSums = [[f32; LANES]; VECTORS];

fn multiply_tile<S: Simd, F: Format>(
    simd: S,
    inputs: &[F::Input],
    weights: Strip<F>,
    next_strip: &mut Lookahead,
    sums: &mut [StripSums],
) {
    macro_rules! by_rows {
        ($($rows:literal x $vectors:literal),*) => {
            match sums.len() {
                $($rows => simd.enable(
                    #[inline(always)]
                    move || kernel::<S, F, $rows, $vectors>(simd, inputs, weights, next_strip, sums),
                ),)*
                rows => unreachable!("a tile of {rows} rows"),
            }
        };
    }
    if S::WIDE {
        by_rows!(1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2, 7 x 2, 8 x 2)
    } else {
        by_rows!(1 x 2, 2 x 2, 3 x 1, 4 x 1, 5 x 1, 6 x 1)
    }
}

/// Multiplies `R` rows by a strip, `V` vectors of it at a time.
#[inline(always)]
fn kernel<S: Simd, F: Format, const R: usize, const V: usize>(
    simd: S,
    inputs: &[F::Input],
    weights: Strip<F>,
    next_strip: &mut Lookahead,
    out: &mut [StripSums],
) {
    for pass in 0..VECTORS / V {
        let mut sums = [[simd.splat(0.0); V]; R];
        for (index, inputs) in inputs.as_chunks::<R>().0.iter().enumerate() {
            if pass == 0 {
                next_strip.advance();
            }
            let [a, b, c, d] = weights;
            let group = [&a[index], &b[index], &c[index], &d[index]];
            F::accumulate(simd, inputs, group, pass * V, &mut sums);
        }
        for (out, sums) in out[..R].iter_mut().zip(sums) {
            for (out, sum) in out[pass * V..].iter_mut().zip(sums) {
                *out = simd.store(sum);
            }
        }
    }
}
