//! The [`Backend`] trait, as launches and cuBLAS products.

use bytemuck::cast_slice;
use weir_compute::{
    BLOCK_TOKENS, Backend, Batch, Dtype, Error, HeadNorms, Heads, Norm, Rows, SampleRow, Sampled,
    Weight,
};

use super::{Buffer, Cuda, KvLayer, Matrix, not_logits};
use crate::device::{Gemm, Graph, Grid, Memory, arguments};
use crate::kernel::{Kernel, PACKED, PREFILL_QUERIES, ROW_THREADS};
use crate::plan::Section;
use crate::sampler::Sampler;

const WARP: usize = 32;
/// The rows of one tensor-core product.
const QUERIES_PER_WARP: usize = 16;
/// `rotate_and_store` gives each head eight threads.
const HEADS_PER_BLOCK: usize = ROW_THREADS / 8;

impl Cuda {
    fn load(&mut self, parts: &[Weight], dtype: Dtype) -> Result<Memory, Error> {
        let values: usize = parts.iter().map(|part| part.rows * part.columns).sum();
        let memory = self.allocate(values * dtype.bytes())?;
        let mut offset = 0;
        for part in parts {
            let bytes = part.bytes_as(dtype);
            memory.write(offset, &bytes)?;
            offset += bytes.len();
        }
        Ok(memory)
    }

    fn gather(&self, from: &Memory, rows: usize, at: Section, out: &Buffer) -> Result<(), Error> {
        self.launch(
            Kernel::GatherRows,
            self.grid_over(out),
            arguments![from, rows, self.address_of(at), out.width / PACKED, &out.memory],
        )
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Memory;
    type Buffer = Buffer;
    type KvLayer = KvLayer;

    fn load_matrix(&mut self, parts: &[Weight]) -> Result<Matrix, Error> {
        Ok(Matrix {
            memory: self.load(parts, self.settings.dtype)?,
            rows: parts.iter().map(|part| part.rows).sum(),
            columns: parts.first().map_or(0, |part| part.columns),
        })
    }

    fn load_vector(&mut self, parts: &[Weight]) -> Result<Memory, Error> {
        self.load(parts, Dtype::F32)
    }

    fn buffer(&mut self, rows: Rows, width: usize) -> Result<Buffer, Error> {
        if !width.is_multiple_of(PACKED) {
            return Err(Error::Unsupported(format!(
                "the cuda backend needs hidden and intermediate sizes that are multiples of {PACKED}, got {width}; use --device cpu"
            )));
        }
        let bytes = self.planner.max_rows(rows) * width * self.settings.dtype.bytes();
        Ok(Buffer { memory: self.allocate(bytes)?, rows, width, sampler: None })
    }

    fn logits_buffer(&mut self, vocab_size: usize) -> Result<Buffer, Error> {
        let rows = self.planner.max_rows(Rows::Sampled);
        Ok(Buffer {
            memory: self.allocate(rows * vocab_size * size_of::<f32>())?,
            rows: Rows::Sampled,
            width: vocab_size,
            sampler: Some(Sampler::new(&self.device, rows, vocab_size)?),
        })
    }

    fn kv_bytes_per_token(&self, heads: Heads) -> usize {
        2 * heads.kv_width() * self.settings.dtype.bytes()
    }

    fn kv_memory_budget(&mut self) -> Result<usize, Error> {
        self.spare_memory()
    }

    fn kv_layer(&mut self, blocks: usize, heads: Heads) -> Result<KvLayer, Error> {
        assert_eq!(heads, self.settings.heads, "the backend was made for other heads");
        let bytes = blocks * BLOCK_TOKENS * self.kv_bytes_per_token(heads) / 2;
        Ok(KvLayer { keys: self.allocate(bytes)?, values: self.allocate(bytes)? })
    }

    fn warm_up_batches(&self) -> Vec<Batch> {
        self.planner.warm_up_batches()
    }

    /// Only queues the work, so the host can prepare the sampling while the card computes.
    fn run_step(
        &mut self,
        batch: &Batch,
        forward: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (layout, words) = self.planner.plan(batch)?;
        self.step.write(0, cast_slice(words))?;
        self.layout = layout;
        self.real_rows = (batch.token_ids.len(), batch.sampled_rows.len());
        let Some(rows) = self.planner.graph_rows(batch) else { return forward(self) };
        if let Some(graph) = self.graphs.get(&rows) {
            return graph.replay();
        }
        // Running first lets cuBLAS load its kernels for this size outside the capture,
        // which then overlaps with the card's work.
        forward(self)?;
        let graph = Graph::capture(self.device.clone(), || forward(self))?;
        self.graphs.insert(rows, graph);
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, out: &mut Buffer) -> Result<(), Error> {
        self.gather(&table.memory, table.rows, self.layout.token_ids, out)
    }

    fn add_and_norm(
        &mut self,
        residual: &mut Buffer,
        delta: Option<&Buffer>,
        norm: &Norm<Self>,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        let width = out.width / PACKED;
        let delta = delta.map(|delta| &delta.memory);
        let threads = width.next_multiple_of(WARP).min(1024);
        self.launch(
            Kernel::AddAndNorm,
            Grid { x: self.layout.rows(out.rows), y: 1, threads },
            arguments![&residual.memory, delta, &norm.weight, norm.epsilon, width, &out.memory],
        )
    }

    fn linear(
        &mut self,
        input: &Buffer,
        weight: &Matrix,
        bias: Option<&Memory>,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        let rows = self.layout.rows(input.rows);
        if rows == 0 {
            return Ok(());
        }
        if let Some(bias) = bias {
            if out.sampler.is_some() {
                return Err(Error::Unsupported("the cuda backend adds no bias to logits".into()));
            }
            let arguments = arguments![bias, out.width / PACKED, &out.memory];
            self.launch(Kernel::BroadcastBias, self.grid_over(out), arguments)?;
        }
        // Read as column-major, each of our row-major matrices is its own transpose, and
        // outᵀ = weight · inputᵀ.
        self.device.gemm(&Gemm {
            m: weight.rows,
            n: rows,
            k: weight.columns,
            a: weight.memory.address,
            lda: weight.columns,
            b: input.memory.address,
            ldb: input.width,
            beta: if bias.is_some() { 1.0 } else { 0.0 },
            c: out.memory.address,
            ldc: out.width,
            inputs: self.settings.dtype,
            output: self.dtype_of(out),
        })
    }

    fn rotate_and_store(
        &mut self,
        qkv: &mut Buffer,
        heads: Heads,
        norms: Option<&HeadNorms<Self>>,
        frequencies: &Memory,
        cache: &mut KvLayer,
    ) -> Result<(), Error> {
        let y = (heads.query_heads + 2 * heads.kv_heads).div_ceil(HEADS_PER_BLOCK);
        self.launch(
            Kernel::RotateAndStore,
            Grid { x: self.layout.rows(qkv.rows), y, threads: ROW_THREADS },
            arguments![
                &qkv.memory,
                heads.query_heads,
                heads.kv_heads,
                self.address_of(self.layout.positions),
                self.address_of(self.layout.slots),
                frequencies,
                norms.map(|norms| &norms.query.weight),
                norms.map_or(0.0, |norms| norms.query.epsilon),
                norms.map(|norms| &norms.key.weight),
                norms.map_or(0.0, |norms| norms.key.epsilon),
                &cache.keys,
                &cache.values,
            ],
        )
    }

    fn attention(
        &mut self,
        qkv: &Buffer,
        Heads { query_heads, kv_heads, head_dim }: Heads,
        KvLayer { keys, values }: &KvLayer,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        let Self { layout, partials, log_weights, .. } = &*self;
        let (qkv, out) = (&qkv.memory, &out.memory);
        let tables = self.step.address.offset(layout.tables_offset);
        let [tiles, chunks, merges] =
            [layout.tiles, layout.chunks, layout.merges].map(|section| self.address_of(section));

        let threads = PREFILL_QUERIES / QUERIES_PER_WARP * WARP;
        self.launch(
            Kernel::PrefillAttention,
            Grid { x: layout.tiles.count * kv_heads, y: 1, threads },
            arguments![
                qkv,
                query_heads,
                kv_heads,
                keys,
                values,
                tables,
                tiles,
                partials,
                log_weights,
                out
            ],
        )?;
        let y = (query_heads / kv_heads).div_ceil(QUERIES_PER_WARP);
        self.launch(
            Kernel::DecodeAttention,
            Grid { x: layout.chunks.count * kv_heads, y, threads: WARP },
            arguments![
                qkv,
                query_heads,
                kv_heads,
                keys,
                values,
                tables,
                chunks,
                partials,
                log_weights
            ],
        )?;
        self.launch(
            Kernel::MergeChunks,
            Grid { x: layout.merges.count, y: query_heads, threads: head_dim },
            arguments![partials, log_weights, merges, out],
        )
    }

    fn gated_activation(&mut self, gate_up: &Buffer, out: &mut Buffer) -> Result<(), Error> {
        let arguments = arguments![&gate_up.memory, out.width / PACKED, &out.memory];
        self.launch(Kernel::GatedActivation, self.grid_over(out), arguments)
    }

    fn select_sampled(&mut self, input: &Buffer, out: &mut Buffer) -> Result<(), Error> {
        self.gather(&input.memory, self.layout.rows(input.rows), self.layout.sampled_rows, out)
    }

    fn sample(
        &mut self,
        logits: &mut Buffer,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error> {
        assert!(rows.len() <= self.planner.max_rows(Rows::Sampled), "more rows than logits");
        logits.sampler.as_mut().ok_or_else(not_logits)?.sample(&logits.memory, rows, out)
    }

    fn write_buffer(&mut self, values: &[f32], buffer: &mut Buffer) -> Result<(), Error> {
        let rounded = Weight::from_f32(values, buffer.width, self.dtype_of(buffer));
        buffer.memory.write(0, &rounded.bytes)
    }

    fn read_buffer(&mut self, buffer: &Buffer) -> Result<Vec<f32>, Error> {
        let rows = match buffer.rows {
            Rows::Tokens => self.real_rows.0,
            Rows::Sampled => self.real_rows.1,
        };
        let dtype = self.dtype_of(buffer);
        let mut bytes = vec![0; rows * buffer.width * dtype.bytes()];
        buffer.memory.read(&mut bytes)?;
        Ok(Weight { dtype, rows, columns: buffer.width, bytes: bytes.into() }.to_f32())
    }
}
