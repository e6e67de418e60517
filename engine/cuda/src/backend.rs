//! The backend's state, and how it is set up. `operations` holds what a model calls.

mod operations;

use std::collections::HashMap;
use std::sync::Arc;

use weir_compute::{Dtype, Error, Heads, Limits, Rows};

use crate::check;
use crate::device::{Address, Argument, Device, Graph, Grid, Memory};
use crate::gpu::Gpu;
use crate::kernel::{Kernel, PACKED, ROW_THREADS, Variant};
use crate::plan::{Layout, Planner, Section};
use crate::sampler::Sampler;

/// Kept out of the KV cache for what comes after it: the graphs, the kernels that cuBLAS
/// loads on first use, and the driver's rounding of each layer to whole pages.
const RESERVED_BYTES: usize = 768 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub dtype: Dtype,
    pub heads: Heads,
    pub limits: Limits,
    /// The share of the card's memory that this backend may take, its KV cache included.
    pub memory_utilization: f64,
}

pub struct Cuda {
    device: Arc<dyn Device>,
    settings: Settings,
    free_at_start: usize,
    planner: Planner,
    /// The planner's words, and where this step's are.
    step: Memory,
    layout: Layout,
    /// This step's token rows and sampled rows, without padding.
    real_rows: (usize, usize),
    /// What attention leaves for each chunk and query head.
    partials: Memory,
    log_weights: Memory,
    /// By padded rows.
    graphs: HashMap<usize, Graph>,
}

/// Row-major, `[outputs, inputs]`.
pub struct Matrix {
    memory: Memory,
    rows: usize,
    columns: usize,
}

pub struct Buffer {
    memory: Memory,
    rows: Rows,
    width: usize,
    /// Only logits have one, and only they are in F32.
    sampler: Option<Sampler>,
}

pub struct KvLayer {
    keys: Memory,
    values: Memory,
}

impl Buffer {
    /// Queues the sampling kernel again on the last step's requests, for timing it alone.
    pub(crate) fn resample(&self, rows: usize) -> Result<(), Error> {
        self.sampler.as_ref().ok_or_else(not_logits)?.launch(&self.memory, rows)
    }
}

impl Cuda {
    /// Opens the first visible card, compiles the kernels for it, and compares each of them
    /// with the reference backend.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let variant = Variant::new(settings.dtype, settings.heads.head_dim)?;
        Self::checked(Arc::new(Gpu::open(variant)?), settings)
    }

    pub(crate) fn checked(device: Arc<dyn Device>, settings: Settings) -> Result<Self, Error> {
        check::kernels(&device, &check::Case::quick(settings.dtype, settings.heads))?;
        Self::on(device, settings)
    }

    /// `device` must have the kernels for the settings' precision and head size.
    pub(crate) fn on(device: Arc<dyn Device>, settings: Settings) -> Result<Self, Error> {
        let Settings { heads, limits, memory_utilization: share, .. } = settings;
        if !(share > 0.0 && share <= 1.0) {
            return Err(Error::Unsupported(format!(
                "--gpu-memory-utilization must be above 0 and at most 1, got {share}"
            )));
        }
        let free_at_start = device.memory()?.free;
        let planner = Planner::new(limits, heads, device.multiprocessors());
        let entries = planner.max_partials() * heads.query_heads;
        Ok(Self {
            step: Memory::new(&device, planner.max_words() * size_of::<u32>())?,
            partials: Memory::new(&device, entries * heads.head_dim * size_of::<f32>())?,
            log_weights: Memory::new(&device, entries * size_of::<f32>())?,
            layout: Layout::default(),
            real_rows: (0, 0),
            graphs: HashMap::new(),
            device,
            settings,
            free_at_start,
            planner,
        })
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory, Error> {
        // A graph holds addresses, and new memory means that the model has changed.
        self.graphs.clear();
        Memory::new(&self.device, bytes)
    }

    /// As in vLLM the share is this process's own, so that two engines can split a card.
    fn spare_memory(&self) -> Result<usize, Error> {
        let memory = self.device.memory()?;
        let share = self.settings.memory_utilization;
        let allowed = (memory.total as f64 * share) as usize;
        let needed = self.free_at_start.saturating_sub(memory.free) + RESERVED_BYTES;
        let available = allowed.min(self.free_at_start);
        available.checked_sub(needed).ok_or_else(|| {
            Error::Device(format!(
                "the model needs {} MiB of GPU memory before any KV cache, but has {} MiB (--gpu-memory-utilization {share} of {} MiB, with {} MiB free); raise that flag, or use a smaller model or a larger GPU",
                needed >> 20,
                available >> 20,
                memory.total >> 20,
                self.free_at_start >> 20,
            ))
        })
    }

    fn dtype_of(&self, buffer: &Buffer) -> Dtype {
        if buffer.sampler.is_some() { Dtype::F32 } else { self.settings.dtype }
    }

    fn address_of(&self, section: Section) -> Address {
        self.step.address.offset(section.offset)
    }

    /// A step may have no sampled rows, no prefill or no decode, and an empty grid is an error.
    fn launch(&self, kernel: Kernel, grid: Grid, arguments: &[Argument]) -> Result<(), Error> {
        if grid.x == 0 { Ok(()) } else { self.device.launch(kernel, grid, arguments) }
    }

    /// A thread for every eight elements of this step's rows.
    fn grid_over(&self, buffer: &Buffer) -> Grid {
        let y = (buffer.width / PACKED).div_ceil(ROW_THREADS);
        Grid { x: self.layout.rows(buffer.rows), y, threads: ROW_THREADS }
    }
}

fn not_logits() -> Error {
    Error::Unsupported("only a logits buffer can be sampled".into())
}
