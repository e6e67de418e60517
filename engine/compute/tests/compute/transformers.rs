//! The models against what `fixtures/generate.py` recorded from transformers.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use weir_compute::{Batch, DecoderConfig, Encoder, Runner};

use crate::{fixture, hub_cache, load, read_json};

#[derive(Deserialize)]
struct Expected {
    prompt: Vec<u32>,
    stride: usize,
    logits: Vec<f32>,
}

/// Feeds the prompt whole, then in chunks that straddle blocks which are out of order.
fn assert_logits_match(folder: &Path, expected: &Path) {
    let expected: Expected = serde_json::from_value(read_json(expected)).unwrap();
    let mut decoder = load(folder).unwrap();
    for (chunk, blocks) in [(expected.prompt.len(), [0, 1, 2, 3]), (13, [9, 5, 12, 7])] {
        let mut logits = Vec::new();
        for (index, tokens) in expected.prompt.chunks(chunk).enumerate() {
            let (mut batch, cached) = (Batch::default(), index * chunk);
            batch.push(tokens, cached, &blocks, cached + tokens.len() == expected.prompt.len());
            logits = decoder.logits(&batch).unwrap();
        }
        let compared: Vec<f32> = logits.into_iter().step_by(expected.stride).collect();
        assert_eq!(compared.len(), expected.logits.len());
        let errors = || compared.iter().zip(&expected.logits).map(|(a, b)| (a - b).abs());
        let worst = errors().fold(0.0, f32::max);
        println!("{}: largest logit error {worst:.1e}", folder.display());
        assert!(errors().all(|error| error < 5e-4), "{}: off by {worst}", folder.display());
    }
}

/// A model in the Hugging Face cache, where `make test` puts it.
fn downloaded(name: &str) -> PathBuf {
    hub_cache::snapshot(name).unwrap_or_else(|| panic!("{name} is not in the Hugging Face cache"))
}

#[test]
fn every_architecture_gives_the_logits_of_transformers() {
    for name in [
        "llama2",
        "llama3",
        "llama-biased",
        "mistral",
        "qwen2",
        "qwen3",
        "qwen2-yarn",
        "qwen3-yarn",
    ] {
        assert_logits_match(&fixture(name), &fixture(name).join("expected.json"));
    }
}

#[weir_test_needs::needs_downloads]
#[test]
fn smollm2_gives_the_logits_of_transformers() {
    let folder = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct");
    assert_logits_match(&folder, &fixture("smollm2-logits.json"));
}

#[test]
fn rope_scaling_reads_the_same_in_the_layout_of_transformers_4() {
    let current = read_json(&fixture("llama3/config.json"));
    let mut old = current.clone();
    old["rope_scaling"] = old["rope_parameters"].take();
    old["rope_theta"] = old["rope_scaling"]["rope_theta"].take();
    assert_eq!(
        DecoderConfig::from_value(old).unwrap(),
        DecoderConfig::from_value(current).unwrap()
    );
}

#[test]
fn yarn_added_as_qwen_instructs_lengthens_the_context() {
    let mut qwen = read_json(&fixture("qwen3/config.json"));
    qwen["rope_scaling"] =
        serde_json::json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100});
    assert_eq!(DecoderConfig::from_value(qwen).unwrap().max_context, 400);
}

#[test]
fn a_sliding_window_caps_the_context_only_when_it_is_used() {
    assert_eq!(DecoderConfig::read(&fixture("mistral")).unwrap().max_context, 64);
    let mut qwen = read_json(&fixture("qwen2/config.json"));
    qwen["sliding_window"] = 64.into();
    assert_eq!(DecoderConfig::from_value(qwen).unwrap().max_context, 128);
}

#[weir_test_needs::needs_downloads]
#[test]
fn minilm_gives_the_embeddings_of_sentence_transformers() {
    #[derive(Deserialize)]
    struct Case {
        tokens: Vec<u32>,
        embedding: Vec<f32>,
    }

    let folder = downloaded("sentence-transformers/all-MiniLM-L6-v2");
    let cases = read_json(&fixture("minilm-embeddings.json"))["cases"].take();
    let cases: Vec<Case> = serde_json::from_value(cases).unwrap();
    assert!(Encoder::recognises(&folder).unwrap());
    let inputs: Vec<&[u32]> = cases.iter().map(|case| &*case.tokens).collect();
    let embeddings = Encoder::load(&folder, 2).unwrap().embed(&inputs).unwrap();
    assert_eq!(embeddings.len(), cases.len());
    for (embedding, case) in embeddings.iter().zip(&cases) {
        let cosine: f32 = embedding.iter().zip(&case.embedding).map(|(a, b)| a * b).sum();
        println!("cosine {cosine:.6}");
        assert!((cosine - 1.0).abs() < 1e-4, "cosine {cosine}");
    }
}
