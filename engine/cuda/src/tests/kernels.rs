//! The kernels against the reference backend.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_compute::{Adjustment, Backend, DecoderConfig, Dtype, Heads, SampleRow, sample_row};

use super::host::Host;
use super::{shim, small_case, variant_of};
use crate::benchmark::{self, Workload};
use crate::check::{self, Case, model::small_model};
use crate::self_test::{full_size, llama_8b};
use crate::{Cuda, self_test};

const H100_MULTIPROCESSORS: usize = 132;
/// A GPU rounds a little differently, and a sound one must not be refused.
const SAFE_SHARE_OF_TOLERANCE: f32 = 0.5;

fn assert_matches(case: &Case, multiprocessors: usize) {
    let device = Host::new(case, multiprocessors).device();
    let kernels = check::kernels(&device, case).unwrap();
    let model = check::whole_model(&device, case).unwrap();
    println!("worst errors: {kernels:.2} and {model:.2} of the tolerance");
    assert!(kernels.max(model) < SAFE_SHARE_OF_TOLERANCE);
}

// With few multiprocessors, a decode chunk spans several tiles.
#[test]
fn bfloat16_heads_of_128_match_the_reference() {
    assert_matches(&Case::awkward()[0], 1);
}

#[test]
fn float16_heads_of_64_in_threes_match_the_reference() {
    assert_matches(&Case::awkward()[1], 8);
}

#[test]
fn twenty_queries_a_head_and_very_wide_rows_match_the_reference() {
    assert_matches(&Case::awkward()[2], 1);
}

#[test]
fn ungrouped_heads_of_80_match_the_reference() {
    assert_matches(&Case::awkward()[3], 1);
}

#[test]
fn split_keys_and_a_vocabulary_beyond_the_shortlist_match_the_reference() {
    assert_matches(&Case::awkward()[4], 12);
}

#[test]
fn a_deep_product_passes_only_if_it_sums_in_f32() {
    let case = small_case();
    let model = DecoderConfig { hidden_size: 8, intermediate_size: 1024, ..small_model(&case) };
    let check = |source| check::deep_products(&Host::from_source(source, 1).device(), &model);
    let sound = shim::source(variant_of(&case), str::to_owned);
    let faulty = sound.replace("sum += widen(a[l", "sum = widen(narrow(sum)) + widen(a[l");
    assert!(check(sound).unwrap() < SAFE_SHARE_OF_TOLERANCE);
    assert!(check(faulty).unwrap_err().to_string().contains("product differs"));
}

#[test]
fn the_start_up_check_passes_with_room_for_llama_on_an_h100() {
    let case = Case::quick(Dtype::Bf16, llama_8b().unwrap().heads);
    let worst = check::kernels(&Host::new(&case, H100_MULTIPROCESSORS).device(), &case).unwrap();
    println!("worst error: {worst:.2} of the tolerance");
    assert!(worst < SAFE_SHARE_OF_TOLERANCE);
}

#[test]
#[ignore = "takes minutes on the host"]
fn the_self_tests_full_size_case_matches_the_reference() {
    assert_matches(&full_size(&llama_8b().unwrap()), H100_MULTIPROCESSORS);
}

#[test]
fn the_start_up_check_refuses_a_faulty_kernel() {
    let case = small_case();
    let swap = |text: &str| text.replace("x * cosine - y * sine", "x * cosine + y * sine");
    let host = Host::from_source(shim::source(variant_of(&case), swap), 1);
    let error = Cuda::checked(host.device(), case.settings()).err().unwrap().to_string();
    assert!(error.starts_with("the GPU's rotary embedding differs from the reference"), "{error}");
}

#[test]
fn random_mixtures_of_sampling_options_choose_the_defined_token() {
    let case = small_case();
    let mut cuda = Cuda::on(Host::new(&case, 1).device(), case.settings()).unwrap();
    let mut random = SmallRng::seed_from_u64(5);
    for vocab in [1, 2, 33, 1000, 2049, 9001].repeat(8).into_iter().chain([128_256]) {
        let logits: Vec<f32> = (0..vocab).map(|_| 12.0 * random.random::<f32>().powi(9)).collect();
        let row = random_row(&mut random, vocab);
        let mut buffer = cuda.logits_buffer(vocab).unwrap();
        let mut sampled = Vec::new();
        cuda.write_buffer(&logits, &mut buffer).unwrap();
        cuda.sample(&mut buffer, std::slice::from_ref(&row), &mut sampled).unwrap();

        let expected = sample_row(&mut logits.clone(), &row);
        assert_eq!(sampled[0].token, expected.token, "{vocab} tokens, {row:?}");
        let ids = |it: &weir_compute::Sampled| -> Vec<u32> {
            it.logprobs.iter().flat_map(|all| &all.top).map(|&(token, _)| token).collect()
        };
        assert_eq!(ids(&sampled[0]), ids(&expected));
    }
}

fn random_row(random: &mut SmallRng, vocab: usize) -> SampleRow {
    let mut pick = |choices: &[f32]| choices[random.random_range(0..choices.len())];
    let penalty = Adjustment { token: 1, repetition_penalty: pick(&[0.5, 2.0]), bias: 100.0 };
    SampleRow {
        temperature: pick(&[0.0, 1e-6, 0.7, 1.0, 2.0]),
        top_k: pick(&[0.0, 0.0, 1.0, 40.0, 1e12]) as usize,
        top_p: pick(&[1.0, 1.0, 0.0, 0.5, 0.95]),
        min_p: pick(&[0.0, 0.0, 0.1, 1.0]),
        adjustments: vec![penalty; pick(&[0.0, 0.0, 0.0, 1.0]) as usize],
        logprobs: Some(pick(&[0.0, 1.0, 4.0]) as usize),
        uniform: random.random(),
        mask: random.random_bool(0.3).then(|| (0..=vocab / 32).map(|_| random.random()).collect()),
    }
}

fn small_workload() -> Workload {
    let heads = Heads { query_heads: 2, ..small_case().heads };
    Workload {
        model: small_model(&Case { heads, ..small_case() }),
        prefill_tokens: 40,
        streams: 3,
        context: 12,
        decode_steps: 2,
        long_context: 70,
        turn_tokens: 3,
        read_bytes: 300_016,
        matrix_side: 24,
        repeats: 1,
    }
}

#[test]
#[ignore = "needs a python3 that has PyTorch and transformers"]
fn the_benchmarks_peer_runs_on_a_cpu() {
    assert!(benchmark::peer::transformers(&small_workload(), "cpu").unwrap() > 0.0);
}

#[test]
fn the_benchmark_runs_every_measurement() {
    let (host, workload) = (Host::new(&small_case(), 1), small_workload());
    let speeds = serde_json::to_value(benchmark::run(&host.device(), &workload).unwrap()).unwrap();
    assert_positive("speeds", &speeds);
    // Each size is captured in its first step of five, and the long context decodes twice.
    assert_eq!(host.state().replays, 2 * 4 + 2);
}

fn assert_positive(name: &str, figure: &serde_json::Value) {
    match figure.as_object() {
        Some(figures) => figures.iter().for_each(|(name, figure)| assert_positive(name, figure)),
        None => assert!(figure.as_f64().is_some_and(|figure| figure > 0.0), "{name} is {figure}"),
    }
}

#[weir_test_needs::needs_gpu]
#[test]
fn a_real_gpu_passes_the_self_test() {
    println!("{}", self_test().unwrap());
}
