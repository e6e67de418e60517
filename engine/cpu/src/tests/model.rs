use std::path::Path;

use weir_compute::{
    CacheSize, Checkpoint, Decoder, DecoderConfig, Error, RandomWeights, Runner, SampleRow,
    sample_row,
};

use super::*;
use crate::self_check::{first_sound, probe};

const VOCABULARY: usize = 203;

fn decoder<B: Backend>(backend: B) -> Decoder<B> {
    let config = DecoderConfig::from_value(serde_json::json!({
        "architectures": ["Qwen2ForCausalLM"], "vocab_size": VOCABULARY, "hidden_size": 120,
        "intermediate_size": 170, "num_hidden_layers": 2, "num_attention_heads": 6,
        "num_key_value_heads": 2, "max_position_embeddings": 320,
    }));
    let weights = RandomWeights { seed: 1, dtype: Dtype::Bf16 };
    Decoder::load(backend, &config.unwrap(), &weights, LIMITS, CacheSize::Tokens(320)).unwrap()
}

/// The last logits of a fixed prompt, fed `chunk` tokens a step behind `others` of another.
fn logits(decoder: &mut dyn Runner, chunk: usize, others: usize) -> Vec<f32> {
    let prompt: Vec<u32> = (0..70).map(|index| index * 37 % VOCABULARY as u32).collect();
    let mut logits = Vec::new();
    for (index, tokens) in prompt.chunks(chunk).enumerate() {
        let mut batch = Batch::default();
        if others > 0 {
            batch.push(&prompt[..others], 0, &[10, 11], true);
        }
        batch.push(tokens, index * chunk, &[7, 2, 9, 0, 4], true);
        logits = decoder.logits(&batch).unwrap();
    }
    logits.split_off(logits.len() - VOCABULARY)
}

#[test]
fn a_whole_model_gives_the_logits_of_the_reference() {
    let expected = logits(&mut decoder(reference()), 70, 0);
    for (options, tolerance) in FORMATS.into_iter().zip([5e-5, 5e-3, 6e-2, 1e-1]) {
        for cpu in backends(options) {
            assert_close(cpu.kernels(), &logits(&mut decoder(cpu), 70, 0), &expected, tolerance);
        }
    }
}

#[test]
fn yarn_gives_the_logits_of_transformers() {
    #[derive(serde::Deserialize)]
    struct Expected {
        prompt: Vec<u32>,
        logits: Vec<f32>,
    }

    for name in ["qwen2-yarn", "qwen3-yarn"] {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../compute/tests/fixtures").join(name);
        let expected = std::fs::read(folder.join("expected.json")).unwrap();
        let expected: Expected = serde_json::from_slice(&expected).unwrap();
        let (config, weights) =
            (DecoderConfig::read(&folder).unwrap(), Checkpoint::open(&folder).unwrap());
        let mut batch = Batch::default();
        batch.push(&expected.prompt, 0, &[2, 0, 1], true);
        for (options, tolerance) in FORMATS.into_iter().zip([1e-4, 1e-2, 6e-2]) {
            let cpu = Cpu::new(options).unwrap();
            let mut decoder =
                Decoder::load(cpu, &config, &weights, LIMITS, CacheSize::Tokens(48)).unwrap();
            assert_close(name, &decoder.logits(&batch).unwrap(), &expected.logits, tolerance);
        }
    }
}

#[test]
fn no_bit_of_a_result_depends_on_chunks_batch_mates_or_threads() {
    for options in FORMATS {
        for (alone, shared) in
            backends(CpuOptions { threads: Some(1), ..options }).zip(backends(options))
        {
            let kernels = alone.kernels();
            let expected = logits(&mut decoder(alone), 70, 0);
            let mut shared = decoder(shared);
            for (chunk, others) in [(1, 0), (13, 1), (32, 20)] {
                assert_close(kernels, &logits(&mut shared, chunk, others), &expected, 0.0);
            }
        }
    }
}

#[test]
fn each_row_is_sampled_with_its_own_settings() {
    let mut decoder = decoder(Cpu::new(FORMATS[0]).unwrap());
    let mut batch = Batch::default();
    batch.push(&[1, 2], 0, &[0], true);
    batch.push(&[3], 0, &[1], false);
    batch.push(&[4], 0, &[2], true);
    let rows = [
        SampleRow::default(),
        SampleRow { temperature: 1.0, uniform: 0.7, logprobs: Some(2), ..SampleRow::default() },
    ];
    let mut logits = decoder.logits(&batch).unwrap();
    let expected: Vec<_> = logits
        .chunks_mut(VOCABULARY)
        .zip(&rows)
        .map(|(logits, row)| sample_row(logits, row))
        .collect();
    let mut sampled = Vec::new();
    decoder.step(&batch, &rows, &mut sampled).unwrap();
    assert_eq!(sampled, expected);
}

#[test]
fn a_step_that_does_not_fit_is_refused_and_the_next_one_runs() {
    let mut decoder = decoder(Cpu::new(FORMATS[0]).unwrap());
    let faults: [fn(&mut Batch); 5] = [
        |batch| batch.token_ids[0] = VOCABULARY as u32,
        |batch| batch.block_tables[0] = 20,
        |batch| batch.sequences.push(batch.sequences[0].clone()),
        |batch| batch.sampled_rows[0] = 3,
        |batch| batch.push(&[0; 768], 0, &[0; 48], false),
    ];
    for fault in faults {
        let mut batch = batch_of(3);
        fault(&mut batch);
        assert!(matches!(decoder.logits(&batch), Err(Error::Device(_))));
    }
    assert_eq!(decoder.logits(&batch_of(3)).unwrap().len(), VOCABULARY);
}

#[test]
fn zero_threads_are_refused_by_the_flags_name() {
    let error = Cpu::new(CpuOptions { threads: Some(0), ..FORMATS[0] }).err().unwrap();
    assert_eq!(error.to_string(), "--threads must be from 1 to 1024, got 0");
}

#[test]
fn every_instruction_set_passes_its_self_check() {
    for options in FORMATS {
        for isa in Isa::available() {
            let chosen = first_sound([isa].into_iter(), |isa| probe(isa, &options)).unwrap();
            assert_eq!(chosen.name(), isa.name());
        }
    }
}

#[test]
fn kernels_that_fail_their_self_check_are_passed_over() {
    let fastest = Isa::available().next().unwrap().name();
    for fault in [0.1, f32::NAN] {
        let chosen = first_sound(Isa::available(), |isa| {
            let mut results = probe(isa, &FORMATS[2])?;
            results[100] += if isa.name() == fastest { fault } else { 0.0 };
            Ok(results)
        });
        assert_eq!(chosen.unwrap().name(), Isa::available().nth(1).unwrap().name());
    }
}
