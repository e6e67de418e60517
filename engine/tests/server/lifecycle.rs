//! Starting, guarding and stopping.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::checkpoint::{config, tiny, write_json};
use crate::client::{CHAT, COMPLETIONS, events, refusal};
use crate::process::{Engine, command, last_words};

/// A connection that has been answered once and is kept alive.
async fn idle_connection(engine: &Engine) -> TcpStream {
    let mut socket = TcpStream::connect(&engine.address).await.unwrap();
    socket.write_all(b"GET /health HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(socket.read_u8().await.unwrap());
    }
    assert!(answer.starts_with(b"HTTP/1.1 200"));
    socket
}

#[tokio::test]
async fn on_sigterm_it_finishes_what_it_accepted_closes_idle_connections_and_exits() {
    let engine = Engine::start(tiny(), "--max-num-seqs 1").await;
    let request = |max_tokens| json!({"prompt": "a", "max_tokens": max_tokens, "ignore_eos": true});
    let blocker = engine.stream(COMPLETIONS, request(60_000)).await;
    let queued = engine.stream(COMPLETIONS, request(30)).await;
    let mut idle = idle_connection(&engine).await;

    engine.terminate();
    assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
    drop(blocker);
    assert_eq!(events(queued).await.len(), 30);
    assert!(engine.exit().await.0.success());
}

#[tokio::test]
async fn a_connection_over_the_limit_is_told_so() {
    let engine = Engine::start(tiny(), "--max-connections 1").await;
    let _only = idle_connection(&engine).await;
    refusal(engine.get("/health").send().await.unwrap(), 503, "too_many_connections").await;
}

#[tokio::test]
async fn a_key_guards_the_api_but_not_the_probes_and_no_key_or_prompt_is_logged() {
    let engine = Engine::start(tiny(), "--api-key old-secret new-secret").await;
    let body = json!({"messages": [{"role": "user", "content": "secret prompt"}], "max_tokens": 2});
    let chat = async |key| engine.post(CHAT).bearer_auth(key).json(&body).send().await.unwrap();
    refusal(engine.send(CHAT, body.clone()).await, 401, "invalid_api_key").await;
    refusal(chat("new-secre").await, 401, "invalid_api_key").await;
    refusal(engine.get("/v1/models").send().await.unwrap(), 401, "invalid_api_key").await;
    assert_eq!([chat("old-secret").await.status(), chat("new-secret").await.status()], [200; 2]);
    assert_eq!(engine.get("/health").send().await.unwrap().status(), 200);
    let wrong_model = engine.post(CHAT).bearer_auth("new-secret").json(&json!({"model": "secret"}));
    refusal(wrong_model.send().await.unwrap(), 404, "model_not_found").await;

    assert!(!engine.scrape().await.0.contains("secre"));
    engine.terminate();
    assert!(!engine.exit().await.1.contains("secre"));
}

#[tokio::test]
async fn a_request_id_is_echoed_and_logged_and_an_unfit_one_is_replaced() {
    let engine = Engine::start(tiny(), "").await;
    let echoed = async |id: &str| {
        let request =
            engine.post(COMPLETIONS).header("x-request-id", id).json(&json!({"prompt": "abc"}));
        request.send().await.unwrap().headers()["x-request-id"].to_str().unwrap().to_owned()
    };
    assert_eq!(echoed("from-the-gateway").await, "from-the-gateway");
    assert_eq!([echoed("two words").await.len(), echoed(&"x".repeat(129)).await.len()], [32; 2]);

    engine.terminate();
    let (_, log) = engine.exit().await;
    let line = log.lines().find(|line| line.contains("from-the-gateway")).unwrap();
    let line: Value = serde_json::from_str(line).unwrap();
    assert_eq!((&line["message"], &line["prompt_tokens"]), (&json!("request ended"), &json!(3)));
}

#[tokio::test]
async fn dummy_weights_need_only_a_config() {
    let folder = tempfile::tempdir().unwrap();
    write_json(folder.path(), "config.json", &config());
    let engine =
        Engine::start(&folder, "--load-format dummy --quantization int8 --dtype half").await;
    let answer = engine.answer(COMPLETIONS, json!({"prompt": "né"})).await;
    assert_eq!(answer["usage"]["total_tokens"], 3 + 16);
    let chat = engine.send(CHAT, json!({"messages": [{"role": "user", "content": "a"}]})).await;
    refusal(chat, 400, "unsupported_parameter").await;
}

#[tokio::test]
async fn a_damaged_or_unsupported_checkpoint_stops_the_start_with_one_clear_line() {
    let mut other = config();
    other["architectures"] = json!(["GPT2LMHeadModel"]);
    for (file, content, says) in [
        ("config.json", None, "config.json"),
        (
            "config.json",
            Some(other.to_string()),
            "\"GPT2LMHeadModel\" is not supported; use one of Llama",
        ),
        ("model.safetensors", None, "needs complete safetensors weights"),
        (
            "model.safetensors",
            Some("version https://git-lfs".into()),
            "needs complete safetensors weights",
        ),
        ("tokenizer.json", Some("{".into()), "tokenizer.json"),
        ("chat_template.jinja", Some("{% for\n".into()), "chat template does not compile"),
    ] {
        let model = tiny();
        let path = model.path().join(file);
        content
            .map_or_else(|| std::fs::remove_file(&path), |text| std::fs::write(&path, text))
            .unwrap();
        let line = last_words(command(model.path(), "")).await;
        assert!(line.starts_with("error: ") && line.contains(says), "{line}");
    }
    assert!(last_words(command("/absent/model", "")).await.contains("neither a folder nor"));
}

#[tokio::test]
async fn flags_that_cannot_be_honoured_stop_the_start() {
    let model = tiny();
    for (flags, says) in [
        ("--max-model-len 70000", "at most the model's 65536 tokens"),
        ("--kv-cache-tokens 15", "--kv-cache-tokens"),
        ("--device reference --dtype bfloat16", "float32 only"),
        ("--device cuda --quantization int8", "--quantization works only with --device cpu"),
    ] {
        let line = last_words(command(model.path(), flags)).await;
        assert!(line.contains(says), "{line}");
    }
}

#[tokio::test]
async fn what_is_left_to_vllm_is_refused_with_a_pointer_to_it() {
    let model = tiny();
    for flags in [
        "--tensor-parallel-size 2",
        "--enable-lora",
        "--enable-expert-parallel",
        "--speculative-config {}",
        "--quantization awq",
        "--kv-cache-dtype fp8",
    ] {
        let output = command(model.path(), flags).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains("set engine.type: VLLM"), "{said}");
    }
    Engine::start(&model, "--tensor-parallel-size 1 --kv-cache-dtype auto").await;

    let [config, adapter] = ["config.json", "adapter_config.json"].map(|it| model.path().join(it));
    std::fs::rename(config, adapter).unwrap();
    let line = last_words(command(model.path(), "")).await;
    assert!(line.contains("LoRA") && line.contains("set engine.type: VLLM"), "{line}");
}

#[tokio::test]
async fn without_a_gpu_auto_takes_the_cpu_and_cuda_never_does() {
    let model = tiny();
    let hidden = |mut command: tokio::process::Command| {
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    Engine::spawn(hidden(command(model.path(), "--device auto"))).await;
    let mut self_test = tokio::process::Command::new(env!("CARGO_BIN_EXE_weir-engine"));
    self_test.arg("self-test");
    for command in [command(model.path(), "--device cuda"), self_test] {
        let line = last_words(hidden(command)).await;
        assert!(
            line.starts_with("error: ") && (line.contains("driver") || line.contains("GPU")),
            "{line}"
        );
    }
}
