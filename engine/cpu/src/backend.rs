//! [`Backend`] for [`Cpu`]: checks each operation's shapes and hands it to a kernel.

use std::path::Path;

use weir_compute::{
    BLOCK_TOKENS, Backend, Batch, Error, HeadNorms, Heads, Norm, Rows, SampleRow, Sampled, Weight,
    sample_row,
};

use crate::cache::KvLayer;
use crate::linear::{Matrix, Operands};
use crate::memory::{Disjoint, Region};
use crate::simd::{Simd, with_simd};
use crate::{Cpu, container, math, rotary, step};

/// Activations, in F32.
pub struct Buffer {
    values: Region,
    rows: Rows,
    width: usize,
}

impl Buffer {
    fn used(&self, batch: &Batch) -> &[f32] {
        &self.values.as_slice()[..batch.row_count(self.rows) * self.width]
    }

    fn used_mut(&mut self, batch: &Batch) -> &mut [f32] {
        &mut self.values.as_mut_slice()[..batch.row_count(self.rows) * self.width]
    }

    fn expect(&self, rows: Rows, width: usize) -> Result<(), Error> {
        if (self.rows, self.width) == (rows, width) {
            return Ok(());
        }
        Err(Error::Device(format!(
            "an operation needs a buffer of {rows:?} by {width}, and got {:?} by {}",
            self.rows, self.width
        )))
    }
}

fn check_cache(cache: &KvLayer, heads: Heads, batch: &Batch) -> Result<(), Error> {
    let blocks = batch.slots.iter().map(|slot| slot / BLOCK_TOKENS as u32);
    let last = blocks.chain(batch.block_tables.iter().copied()).max();
    if cache.heads == heads && last.is_none_or(|block| (block as usize) < cache.blocks) {
        return Ok(());
    }
    Err(Error::Device(format!("a step does not fit its KV cache of {} blocks", cache.blocks)))
}

impl Backend for Cpu {
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type KvLayer = KvLayer;

    fn load_matrix(&mut self, parts: &[Weight]) -> Result<Matrix, Error> {
        let inputs = parts.first().map_or(0, |part| part.columns);
        let fits = |part: &Weight| {
            part.rows > 0
                && part.columns == inputs
                && part.bytes.len() == part.rows * inputs * part.dtype.bytes()
        };
        if inputs == 0 || !parts.iter().all(fits) {
            return Err(Error::Checkpoint(
                "the parts of a weight matrix are empty or differ in width".into(),
            ));
        }
        let matrix = with_simd!(self.isa, simd => {
            Matrix::pack(simd, &mut self.pool, &mut self.arena, self.precision, parts)?
        });
        let scratch = matrix.scratch_bytes(self.limits.max_tokens.max(self.limits.max_sequences));
        if scratch > self.scratch.len() {
            self.scratch = Region::sparse(scratch)?;
        }
        self.allocated += matrix.bytes();
        Ok(matrix)
    }

    fn load_vector(&mut self, parts: &[Weight]) -> Result<Vec<f32>, Error> {
        Ok(parts.iter().flat_map(Weight::to_f32).collect())
    }

    fn buffer(&mut self, rows: Rows, width: usize) -> Result<Buffer, Error> {
        let count = match rows {
            Rows::Tokens => self.limits.max_tokens,
            Rows::Sampled => self.limits.max_sequences,
        };
        let values = Region::sparse(count.saturating_mul(width * size_of::<f32>()))?;
        self.allocated += values.len();
        Ok(Buffer { values, rows, width })
    }

    fn kv_bytes_per_token(&self, heads: Heads) -> usize {
        KvLayer::bytes_per_token(heads, self.dtype)
    }

    fn kv_memory_budget(&mut self) -> Result<usize, Error> {
        Ok(container::kv_budget(Path::new("/"), self.allocated + self.scratch.len()))
    }

    fn kv_layer(&mut self, blocks: usize, heads: Heads) -> Result<KvLayer, Error> {
        self.attention.reserve(self.pool.threads(), self.limits, heads)?;
        self.turns.reserve(self.limits.max_tokens, heads.head_dim);
        KvLayer::new(blocks, heads, self.dtype)
    }

    fn run_step(
        &mut self,
        batch: &Batch,
        forward: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        step::check(batch, self.limits)?;
        step::copy(batch, &mut self.batch);
        forward(self)
    }

    fn embed(&mut self, table: &Matrix, out: &mut Buffer) -> Result<(), Error> {
        out.expect(Rows::Tokens, table.inputs)?;
        let ids = &self.batch.token_ids;
        if ids.iter().any(|&id| id as usize >= table.outputs) {
            return Err(Error::Device(format!(
                "a token id is outside the vocabulary of {}",
                table.outputs
            )));
        }
        let work = 8 * ids.len() * table.inputs;
        self.pool.for_each_chunk(out.used_mut(&self.batch), table.inputs, work, |row, out| {
            with_simd!(self.isa, simd => table.read_row(simd, ids[row] as usize, out));
        });
        Ok(())
    }

    fn add_and_norm(
        &mut self,
        residual: &mut Buffer,
        delta: Option<&Buffer>,
        norm: &Norm<Self>,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        let width = norm.weight.len();
        for buffer in [Some(&*residual), delta, Some(&*out)].into_iter().flatten() {
            buffer.expect(out.rows, width)?;
        }
        let delta = delta.map(|delta| delta.used(&self.batch));
        let residual = Disjoint::new(residual.used_mut(&self.batch));
        let out = out.used_mut(&self.batch);
        self.pool.for_each_chunk(out, width, 2 * out.len(), |row, out| {
            let row = row * width..(row + 1) * width;
            // SAFETY: each row is one task's.
            let residual = unsafe { residual.part(row.clone()) };
            with_simd!(self.isa, simd => simd.enable(#[inline(always)] || {
                if let Some(delta) = delta {
                    math::add(residual, &delta[row]);
                }
                out.copy_from_slice(residual);
                math::normalize(out, &norm.weight, norm.epsilon);
            }));
        });
        Ok(())
    }

    fn linear(
        &mut self,
        input: &Buffer,
        weight: &Matrix,
        bias: Option<&Vec<f32>>,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        input.expect(out.rows, weight.inputs)?;
        out.expect(out.rows, weight.outputs)?;
        out.expect(out.rows, bias.map_or(out.width, Vec::len))?;
        let operands = Operands {
            input: input.used(&self.batch),
            bias: bias.map(Vec::as_slice),
            out: out.used_mut(&self.batch),
            scratch: &mut self.scratch,
        };
        with_simd!(self.isa, simd => weight.multiply(simd, &mut self.pool, operands));
        Ok(())
    }

    fn rotate_and_store(
        &mut self,
        qkv: &mut Buffer,
        heads: Heads,
        norms: Option<&HeadNorms<Self>>,
        frequencies: &Vec<f32>,
        cache: &mut KvLayer,
    ) -> Result<(), Error> {
        qkv.expect(Rows::Tokens, heads.qkv_width())?;
        check_cache(cache, heads, &self.batch)?;
        let turns = self.turns.at(&self.batch.positions, frequencies);
        let qkv = qkv.used_mut(&self.batch);
        with_simd!(self.isa, simd => {
            self.pool.for_each_chunk(qkv, heads.qkv_width(), qkv.len(), |index, row| {
                let turns = &turns[index * heads.head_dim..][..heads.head_dim];
                simd.enable(#[inline(always)] || rotary::rotate_row(row, heads, norms, turns));
            });
            cache.store(simd, &mut self.pool, qkv, &self.batch.slots);
        });
        Ok(())
    }

    fn attention(
        &mut self,
        qkv: &Buffer,
        heads: Heads,
        cache: &KvLayer,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        qkv.expect(Rows::Tokens, heads.qkv_width())?;
        out.expect(Rows::Tokens, heads.query_width())?;
        check_cache(cache, heads, &self.batch)?;
        let (qkv, out) = (qkv.used(&self.batch), out.used_mut(&self.batch));
        with_simd!(self.isa, simd => {
            self.attention.run(simd, &mut self.pool, &self.batch, qkv, cache, out)
        });
        Ok(())
    }

    fn gated_activation(&mut self, gate_up: &Buffer, out: &mut Buffer) -> Result<(), Error> {
        gate_up.expect(out.rows, 2 * out.width)?;
        let width = out.width;
        let gate_up = gate_up.used(&self.batch);
        self.pool.for_each_chunk(out.used_mut(&self.batch), width, 2 * gate_up.len(), |row, out| {
            let gate_up = &gate_up[row * 2 * width..][..2 * width];
            with_simd!(self.isa, simd => simd.enable(#[inline(always)] || math::gated_silu(simd, gate_up, out)));
        });
        Ok(())
    }

    fn select_sampled(&mut self, input: &Buffer, out: &mut Buffer) -> Result<(), Error> {
        let width = input.width;
        input.expect(Rows::Tokens, width)?;
        out.expect(Rows::Sampled, width)?;
        let input = input.used(&self.batch);
        for (out, &row) in out.used_mut(&self.batch).chunks_mut(width).zip(&self.batch.sampled_rows)
        {
            out.copy_from_slice(&input[row as usize * width..][..width]);
        }
        Ok(())
    }

    fn sample(
        &mut self,
        logits: &mut Buffer,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error> {
        let width = logits.width;
        let logits = logits.used_mut(&self.batch);
        if rows.len() * width > logits.len() {
            return Err(Error::Device("more rows are sampled than the step computed".into()));
        }
        let logits = Disjoint::new(logits);
        let start = out.len();
        out.resize_with(start + rows.len(), Sampled::default);
        self.pool.for_each_chunk(&mut out[start..], 1, rows.len() * width, |row, out| {
            // SAFETY: each row is one task's.
            out[0] = sample_row(unsafe { logits.part(row * width..(row + 1) * width) }, &rows[row]);
        });
        Ok(())
    }

    fn write_buffer(&mut self, values: &[f32], buffer: &mut Buffer) -> Result<(), Error> {
        let room = buffer.values.as_mut_slice().get_mut(..values.len());
        room.ok_or_else(|| Error::Device("the values do not fit their buffer".into()))?
            .copy_from_slice(values);
        Ok(())
    }

    fn read_buffer(&mut self, buffer: &Buffer) -> Result<Vec<f32>, Error> {
        Ok(buffer.used(&self.batch).to_vec())
    }
}
