//! NVRTC, which needs no GPU, and the cache of what it makes.

use std::cell::Cell;
use std::fs;

use weir_compute::Dtype;

use super::shim;
use crate::gpu::compile::{Compiler, cached};
use crate::kernel::{Kernel, Variant};

fn assert_compiles_without_spills(architecture: i32) {
    let compiler = Compiler::find().unwrap();
    for (dtype, head_dim) in [(Dtype::Bf16, 128), (Dtype::F16, 128), (Dtype::Bf16, 64)] {
        let source = Variant::new(dtype, head_dim).unwrap().source();
        let log = compiler.compile(&source, architecture).unwrap().log;
        println!("{dtype}, heads of {head_dim}:\n{log}");
        assert!(!log.contains("warning"));
        for kernel in Kernel::ALL {
            let (_, rest) = log.split_once(&format!("properties for {}\n", kernel.name())).unwrap();
            let usage = rest.lines().next().unwrap();
            assert!(usage.contains(" 0 bytes spill stores, 0 bytes spill loads"), "{kernel:?}");
            // An array that is not in registers is as slow as a spill. Only `sincosf` has
            // one, for angles beyond 100,000.
            let on_stack = !usage.contains(" 0 bytes stack frame");
            assert!(!on_stack || kernel == Kernel::RotateAndStore, "{kernel:?}");
        }
    }
}

#[weir_test_needs::needs_downloads]
#[test]
fn every_kernel_compiles_for_sm_80_without_spills() {
    assert_compiles_without_spills(80);
}

#[weir_test_needs::needs_downloads]
#[test]
fn every_kernel_compiles_for_sm_90_without_spills() {
    assert_compiles_without_spills(90);
}

#[test]
fn the_list_of_kernels_is_complete_and_in_order() {
    let declared: Vec<_> = shim::declared_kernels().map(|(name, _)| name).collect();
    assert_eq!(declared, Kernel::ALL.map(Kernel::name));
    assert!(Kernel::ALL.iter().enumerate().all(|(index, &kernel)| kernel as usize == index));
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_card_newer_than_the_compiler_gets_the_first_code_of_its_generation() {
    let compiler = Compiler::find().unwrap();
    assert_eq!(compiler.architecture_for(86).unwrap(), 86);
    assert_eq!(compiler.architecture_for(95).unwrap(), 90);
    // NVRTC 12.8 knows a Tegra's 10.1, but not a B300's 10.3.
    assert_ne!(compiler.architecture_for(103).ok(), Some(101));
    assert!(compiler.architecture_for(990).unwrap_err().to_string().contains("sm_990"));
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_compile_error_is_one_line_that_names_its_place() {
    let compiler = Compiler::find().unwrap();
    let source = Variant::new(Dtype::F16, 16).unwrap().source_from([("odd.cu", "\nnonsense")]);
    let error = compiler.compile(&source, 80).err().unwrap().to_string();
    assert!(error.contains("odd.cu(2)") && !error.contains('\n'), "{error}");
}

#[test]
fn the_cache_is_used_only_when_it_is_whole() {
    let (folder, builds) = (tempfile::tempdir().unwrap(), Cell::new(0));
    let builds_after = |key: &str| {
        let build = || {
            builds.set(builds.get() + 1);
            Ok(key.as_bytes().to_vec())
        };
        assert_eq!(cached(Some(folder.path()), key, build).unwrap(), key.as_bytes());
        builds.get()
    };
    assert_eq!([builds_after("one"), builds_after("one")], [1, 1]);

    let file = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 1]).unwrap();
    assert_eq!([builds_after("one"), builds_after("one"), builds_after("two")], [2, 2, 3]);
}

#[test]
fn a_cache_that_cannot_be_written_is_no_error() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(cached(Some(not_a_folder.path()), "key", || Ok(vec![1])).unwrap(), [1]);
}
