//! The proof without a GPU. `shim` and `host` run the kernels' own source on the CPU.

mod backend;
mod compiler;
mod driver;
mod host;
mod kernels;
mod plan;
mod shim;
mod transformers;

use weir_compute::{Dtype, Heads};

use crate::check::Case;
use crate::kernel::Variant;

fn small_case() -> Case {
    Case::quick(Dtype::Bf16, Heads { query_heads: 4, kv_heads: 2, head_dim: 16 })
}

fn variant_of(case: &Case) -> Variant {
    Variant::new(case.dtype, case.heads.head_dim).unwrap()
}
