//! The kernels' source, and the constants that it shares with the code that launches them.

use std::fmt::Write;

use weir_compute::{BLOCK_TOKENS, Dtype, Error};

/// Elements in one 16-byte load. Every row's width is a multiple of it.
pub(crate) const PACKED: usize = 8;
pub(crate) const ROW_THREADS: usize = 256;
/// One warp's worth of warps, which the sampler's reductions rely on.
pub(crate) const SAMPLE_THREADS: usize = 1024;
/// The weights that the sampler's filters can hold in shared memory: 32 of its 48 KiB.
const SHORTLIST: usize = 8192;
/// Queries in a prefill block: 16 for each of its warps.
pub(crate) const PREFILL_QUERIES: usize = 64;
/// Keys in a tile. Two prefill tiles take 34 of the 48 KiB of static shared memory.
pub(crate) const PREFILL_KEYS: usize = 64;
/// Prefill blocks on one multiprocessor, which their registers limit.
pub(crate) const PREFILL_BLOCKS: usize = 2;
pub(crate) const DECODE_KEYS: usize = 32;
/// Decode blocks on one multiprocessor. Each keeps two tiles in flight: 128 KiB in all.
pub(crate) const DECODE_BLOCKS: usize = 8;
/// Stands for a slot, an offset or a token where there is none.
pub(crate) const ABSENT: u32 = u32::MAX;

pub(crate) const PTX: &str = "ptx.cuh";

/// The files of `kernels/`, in the order they are compiled.
pub(crate) const FILES: [(&str, &str); 8] = [
    (PTX, include_str!("../kernels/ptx.cuh")),
    ("common.cuh", include_str!("../kernels/common.cuh")),
    ("rows.cu", include_str!("../kernels/rows.cu")),
    ("rotary.cu", include_str!("../kernels/rotary.cu")),
    ("attend.cuh", include_str!("../kernels/attend.cuh")),
    ("attention.cu", include_str!("../kernels/attention.cu")),
    ("filter.cuh", include_str!("../kernels/filter.cuh")),
    ("sample.cu", include_str!("../kernels/sample.cu")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    GatherRows,
    BroadcastBias,
    GatedActivation,
    AddAndNorm,
    SumWords,
    RotateAndStore,
    PrefillAttention,
    DecodeAttention,
    MergeChunks,
    Sample,
}

impl Kernel {
    /// In order of declaration, so that `kernel as usize` is an index.
    pub(crate) const ALL: [Self; 10] = [
        Self::GatherRows,
        Self::BroadcastBias,
        Self::GatedActivation,
        Self::AddAndNorm,
        Self::SumWords,
        Self::RotateAndStore,
        Self::PrefillAttention,
        Self::DecodeAttention,
        Self::MergeChunks,
        Self::Sample,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::GatherRows => "gather_rows",
            Self::BroadcastBias => "broadcast_bias",
            Self::GatedActivation => "gated_activation",
            Self::AddAndNorm => "add_and_norm",
            Self::SumWords => "sum_words",
            Self::RotateAndStore => "rotate_and_store",
            Self::PrefillAttention => "prefill_attention",
            Self::DecodeAttention => "decode_attention",
            Self::MergeChunks => "merge_chunks",
            Self::Sample => "sample",
        }
    }
}

/// What the kernels are specialised for when they are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Variant {
    dtype: Dtype,
    head_dim: usize,
}

impl Variant {
    pub(crate) fn new(dtype: Dtype, head_dim: usize) -> Result<Self, Error> {
        if dtype == Dtype::F32 {
            return Err(Error::Unsupported(
                "the cuda backend does not run float32; use --dtype bfloat16 or float16".into(),
            ));
        }
        // A tensor-core step is 16 wide, and a larger head would not fit in registers.
        if !(16..=128).contains(&head_dim) || !head_dim.is_multiple_of(16) {
            return Err(Error::Unsupported(format!(
                "the cuda backend needs a head size that is a multiple of 16, up to 128, got {head_dim}; use --device cpu"
            )));
        }
        Ok(Self { dtype, head_dim })
    }

    pub(crate) fn source(self) -> String {
        self.source_from(FILES)
    }

    /// The constants, then `files`, as one program whose errors name the right lines.
    pub(crate) fn source_from<'a>(
        self,
        files: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>,
    ) -> String {
        let constants = [
            ("BFLOAT16", usize::from(self.dtype == Dtype::Bf16)),
            ("HEAD_DIM", self.head_dim),
            ("BLOCK_TOKENS", BLOCK_TOKENS),
            ("ROW_THREADS", ROW_THREADS),
            ("SAMPLE_THREADS", SAMPLE_THREADS),
            ("SHORTLIST", SHORTLIST),
            ("PREFILL_QUERIES", PREFILL_QUERIES),
            ("PREFILL_KEYS", PREFILL_KEYS),
            ("PREFILL_BLOCKS", PREFILL_BLOCKS),
            ("DECODE_KEYS", DECODE_KEYS),
            ("DECODE_BLOCKS", DECODE_BLOCKS),
        ];
        let mut source = format!("#define ABSENT {ABSENT}u\n");
        for (name, value) in constants {
            let _ = writeln!(source, "#define {name} {value}");
        }
        for (name, text) in files {
            let _ = writeln!(source, "#line 1 \"{name}\"\n{}", text.as_ref());
        }
        source
    }
}
