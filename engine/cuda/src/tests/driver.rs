//! `src/gpu` through cudarc, with the real NVRTC and shim/fake_driver.h.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use weir_compute::{Backend, Batch, Rows};

use super::{shim, small_case, variant_of};
use crate::device::{Device, Memory};
use crate::gpu::Gpu;
use crate::{Cuda, check, is_present};

static FAKE_DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let kernels = shim::source(variant_of(&small_case()), str::to_owned);
    let driver = include_str!("../../shim/fake_driver.h");
    shim::library(&format!("{kernels}#line 1 \"fake_driver.h\"\n{driver}"))
});

/// A process loads one driver, so the calling test runs again in a child that has the fake.
fn with_fake_driver(settings: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os("FAKE_DRIVER_LOADED").is_some() {
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so", "libcublas.so"] {
        symlink(&*FAKE_DRIVER, folder.path().join(name)).unwrap();
    }
    let usual = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
        .env("LD_LIBRARY_PATH", format!("{}:{usual}", folder.path().display()))
        .env("XDG_CACHE_HOME", shim::cache_folder())
        .env("FAKE_DRIVER_LOADED", "1")
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{}\n{said}", output.status);
}

fn open() -> Arc<dyn Device> {
    Arc::new(Gpu::open(variant_of(&small_case())).unwrap())
}

fn assert_refused_with(words: &str) {
    let error = Cuda::new(small_case().settings()).err().unwrap().to_string();
    assert!(error.contains(words) && !error.contains('\n'), "{error}");
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_model_opened_on_one_thread_runs_on_another_and_releases_everything() {
    with_fake_driver(&[], || {
        assert!(is_present());
        drop(Cuda::new(small_case().settings()).unwrap());
        let device = open();
        thread::spawn(move || check::whole_model(&device, &small_case()).unwrap()).join().unwrap();
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_copy_larger_than_the_pinned_pages_arrives_whole() {
    with_fake_driver(&[], || {
        let sent = (0..=250).collect::<Vec<u8>>().repeat(150_000);
        let memory = Memory::new(&open(), sent.len()).unwrap();
        let mut received = vec![0; sent.len()];
        memory.write(0, &sent).unwrap();
        memory.read(&mut received).unwrap();
        assert!(received == sent);
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_fault_on_the_card_fails_its_step_and_every_later_one() {
    with_fake_driver(&[("FAKE_FAILING_REPLAY", "1")], || {
        let mut cuda = Cuda::on(open(), small_case().settings()).unwrap();
        let mut logits = cuda.logits_buffer(8).unwrap();
        let mut batch = Batch::default();
        batch.push(&[0], 0, &[0], false);
        let mut step = || {
            cuda.run_step(&batch, &mut |_| Ok(()))?;
            cuda.sample(&mut logits, &[], &mut Vec::new())
        };
        step().unwrap();
        let error = step().unwrap_err().to_string();
        assert_eq!(error, "CUDA failed while running a step: an illegal memory access (error 700)");
        step().unwrap_err();
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn running_out_of_memory_says_how_much_there_is() {
    with_fake_driver(&[("FAKE_MEMORY_MIB", "100")], || {
        let mut cuda = Cuda::on(open(), small_case().settings()).unwrap();
        let error = cuda.buffer(Rows::Tokens, 1 << 20).err().unwrap().to_string();
        assert!(error.contains("176 MiB more are needed, and 67 of its 100 MiB"), "{error}");
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_card_older_than_ampere_is_refused() {
    with_fake_driver(&[("FAKE_CAPABILITY", "75")], || {
        assert_refused_with("the Fake GPU has compute capability 7.5, and 8.0 is needed");
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_driver_older_than_cuda_12_is_refused() {
    with_fake_driver(&[("FAKE_DRIVER", "11080")], || assert_refused_with("supports CUDA 11.8"));
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_library_older_than_cuda_12_is_refused() {
    with_fake_driver(&[("FAKE_CUBLAS", "11")], || {
        assert_refused_with("libcublas of CUDA 11 is too old; put a link named libcublas.so to");
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_library_newer_than_the_driver_is_refused_with_the_version_that_fits() {
    with_fake_driver(&[("FAKE_DRIVER", "12080"), ("FAKE_CUBLAS", "13")], || {
        assert_refused_with("NVIDIA driver; put a link named libcublas.so to libcublas.so.12 ");
    });
}

#[weir_test_needs::needs_downloads]
#[test]
fn a_driver_with_no_card_is_refused() {
    with_fake_driver(&[("FAKE_CARDS", "0")], || {
        assert!(!is_present());
        assert_refused_with("sees no GPU");
    });
}

#[weir_test_needs::needs_no_gpu]
#[test]
fn a_machine_with_no_driver_is_refused() {
    assert!(!is_present());
    assert_refused_with("no NVIDIA driver was found");
}
