//! A checkpoint that cannot run is refused in one line that names the cause.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{fixture, load, read_json};

fn refusal(model: &str, damage: impl FnOnce(&Path)) -> String {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture(model)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    damage(folder.path());
    let message = load(folder.path()).err().expect("the checkpoint was accepted").to_string();
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

fn set(path: &Path, key: &str, value: Value) {
    let mut content = read_json(path);
    content[key] = value;
    fs::write(path, content.to_string()).unwrap();
}

#[test]
fn a_config_that_cannot_run_is_refused_by_name() {
    for (key, value, cause) in [
        ("architectures", json!(["GPT2LMHeadModel"]), "Qwen3ForCausalLM"),
        ("num_attention_heads", json!(0), "num_attention_heads must be"),
        ("num_key_value_heads", json!(3), "cannot share 3 KV heads"),
        ("vocab_size", json!(u64::MAX), "vocab_size must be"),
        ("hidden_act", json!("gelu"), "activation \"gelu\""),
        ("rope_scaling", json!({"type": "longrope"}), "\"longrope\" is not supported"),
        ("rope_scaling", json!({"type": "yarn", "factor": -4}), "needs a positive factor"),
        ("rope_scaling", json!({"type": "llama3"}), "needs a positive factor"),
        ("quantization_config", json!({}), "weights, or set engine.type: VLLM"),
        ("intermediate_size", json!(64), "has shape [48, 64], not [64, 64]"),
        ("num_hidden_layers", json!(3), "no tensor model.layers.2"),
    ] {
        let message = refusal("llama2", |folder| set(&folder.join("config.json"), key, value));
        assert!(message.contains(cause), "{key}: {message}");
    }
}

#[test]
fn a_mixture_of_experts_is_named_and_left_to_vllm() {
    let message = refusal("qwen3", |folder| {
        set(&folder.join("config.json"), "architectures", json!(["Qwen3MoeForCausalLM"]));
        set(&folder.join("config.json"), "num_experts", json!(128));
    });
    assert!(message.starts_with("the mixture of experts") && message.contains("engine.type: VLLM"));
}

#[test]
fn missing_or_truncated_weights_name_their_file() {
    let missing = refusal("llama2", |at| fs::remove_file(at.join("model.safetensors")).unwrap());
    let truncated = refusal("llama2", |folder| {
        let file = fs::File::options().write(true).open(folder.join("model.safetensors")).unwrap();
        file.set_len(10_000).unwrap();
    });
    for message in [missing, truncated] {
        assert!(message.contains("model.safetensors: "), "{message}");
    }
}

#[test]
fn a_shard_index_cannot_point_outside_its_folder() {
    let message = refusal("mistral", |folder| {
        let index = folder.join("model.safetensors.index.json");
        set(&index, "weight_map", json!({"lm_head.weight": "../other.safetensors"}));
    });
    assert!(message.contains("outside the model's folder"), "{message}");
}
