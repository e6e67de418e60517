//! A costly request is refused alone, and leaves nothing behind.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::checkpoint::tiny;
use crate::client::{CHAT, COMPLETIONS, DEADLINE, refusal};
use crate::process::Engine;

fn held_to(schema: Value) -> Value {
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    json!({"prompt": "JSON:", "max_tokens": 8, "seed": 1, "response_format": format})
}

/// Compiles at once, and then takes gigabytes for the mask of its third token.
fn costly_mask() -> Value {
    held_to(json!({"type": "string", "pattern": format!("^x{}y$", "a?b?".repeat(60_000))}))
}

/// Takes minutes to compile.
fn costly_compilation() -> Value {
    let properties = Map::from_iter((0..9000).map(|at| (format!("{at:o}-{at}"), true.into())));
    held_to(json!({"type": "object", "properties": properties}))
}

#[cfg(target_os = "linux")]
fn descendants(process: u32) -> Vec<u32> {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let listed = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok());
    let listed: String = listed.collect();
    let children = listed.split_whitespace().map(|id| id.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

async fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "{what} never happened");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_schema_past_its_bounds_gets_400_while_other_requests_are_answered() {
    let engine = Engine::start(tiny(), "").await;
    for costly in [costly_mask(), costly_compilation()] {
        let others = async {
            loop {
                engine.answer(COMPLETIONS, held_to(json!({"type": "boolean"}))).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let response = tokio::select! {
            response = engine.send(COMPLETIONS, costly) => response,
            never = others => never,
        };
        let error = refusal(response, 400, "schema_too_complex").await;
        assert!(error["message"].as_str().unwrap().contains("simplify"), "{error}");
    }
    engine.wait_for("vllm:num_requests_running", 0.0).await;
}

#[tokio::test]
async fn slow_schemas_are_in_the_queue_hold_up_nobody_and_end_with_their_clients() {
    let engine = Engine::start(tiny(), "").await;
    let slow = (0..6).map(|_| engine.send(COMPLETIONS, costly_compilation()));
    let meanwhile = async {
        let scrape = engine.wait_for("weir_tokens_in_queue decode", 6.0 * 8.0).await;
        scrape.assert(&[("vllm:num_requests_waiting", 6), ("weir_tokens_in_queue prefill", 6 * 5)]);
        let plain = engine.post(COMPLETIONS).header("weir-max-queue-tokens", 0);
        assert_eq!(plain.json(&json!({"prompt": "a"})).send().await.unwrap().status(), 200);
        engine.answer(COMPLETIONS, held_to(json!({"type": "boolean"}))).await;
    };
    tokio::select! {
        _ = futures::future::join_all(slow) => panic!("the others waited for the slow schemas"),
        () = meanwhile => {}
    }
    engine.wait_for("vllm:num_requests_waiting", 0.0).await.assert_idle();
    #[cfg(target_os = "linux")]
    wait_until("the workers' end", || descendants(engine.id()).len() == 1).await;
}

#[tokio::test]
async fn of_many_slow_schemas_the_surplus_is_refused_and_no_plain_request_is() {
    let engine = Engine::start(tiny(), "--max-queue-sequences 100").await;
    let mut request = costly_compilation();
    request["n"] = 128.into();
    let slow = (0..12).map(|_| Box::pin(engine.send(COMPLETIONS, request.clone())));
    let (first, _, _waiting) = futures::future::select_all(slow).await;
    assert_eq!(refusal(first, 429, "queue_full").await["param"], "response_format");
    engine.answer(COMPLETIONS, json!({"prompt": "a"})).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_grammar_that_is_late_pauses_only_its_own_answer_and_changes_no_token() {
    let engine = Engine::start(tiny(), "").await;
    let mut request = held_to(json!({"type": "string", "minLength": 1500}));
    request["max_tokens"] = 1500.into();
    let undisturbed =
        engine.answer(COMPLETIONS, request.clone()).await["choices"][0]["text"].take();
    wait_until("the worker's end", || descendants(engine.id()).len() == 1).await;

    let stream = engine.stream(COMPLETIONS, request).await;
    let worker = descendants(engine.id())[1] as i32;
    // SAFETY: a plain system call, on a worker that lives as long as its request.
    let signal = |signal| assert_eq!(unsafe { libc::kill(worker, signal) }, 0);
    signal(libc::SIGSTOP);
    engine.answer(COMPLETIONS, json!({"prompt": "a", "max_tokens": 50, "ignore_eos": true})).await;
    engine.scrape().await.assert(&[("vllm:num_requests_running", 1)]);
    signal(libc::SIGCONT);
    let events = crate::client::events(stream).await;
    assert_eq!(crate::client::joined(&events, "/choices/0/text"), undisturbed);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_fork_server_is_started_again_if_it_dies_and_ends_with_the_engine() {
    let engine = Engine::start(tiny(), "").await;
    let is_gone = |id| {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    };
    engine.answer(COMPLETIONS, held_to(json!({"type": "boolean"}))).await;
    let first = descendants(engine.id())[0];
    // SAFETY: a plain system call, on a child that the engine has not reaped.
    unsafe { libc::kill(first as i32, libc::SIGKILL) };
    wait_until("its death", || is_gone(first)).await;

    engine.answer(COMPLETIONS, held_to(json!({"type": "boolean"}))).await;
    let second = descendants(engine.id())[0];
    drop(engine);
    wait_until("its end", || is_gone(second)).await;
}

#[tokio::test]
async fn a_text_far_over_the_context_is_refused_without_tokenising_the_rest() {
    let engine = Engine::start(tiny(), "").await;
    let response = engine.send(COMPLETIONS, json!({"prompt": "12,".repeat(100_000)})).await;
    let error = refusal(response, 400, "context_length_exceeded").await;
    let counted = error["message"].as_str().unwrap().split_once("at least ").unwrap().1;
    let counted: usize = counted.split(' ').next().unwrap().parse().unwrap();
    assert!((65_536..100_000).contains(&counted), "{error}");
}

#[tokio::test]
async fn a_request_of_too_many_json_values_is_refused_wherever_they_hide() {
    let engine = Engine::start(tiny(), "").await;
    let zeros = json!(vec![0; 100_001]);
    let call = json!({"function": {"arguments": zeros.to_string()}});
    for (param, body) in [
        (
            "chat_template_kwargs",
            json!({"messages": [{"role": "user"}], "chat_template_kwargs": {"a": zeros}}),
        ),
        ("messages", json!({"messages": [{"role": "assistant", "tool_calls": [call]}]})),
    ] {
        let error = refusal(engine.send(CHAT, body).await, 400, "invalid_value").await;
        assert_eq!(error["param"], param);
        assert!(error["message"].as_str().unwrap().contains("100000 JSON values"), "{error}");
    }
}

#[tokio::test]
async fn a_request_with_128_endless_choices_leaves_room_for_another() {
    let engine = Engine::start(tiny(), "").await;
    let endless = json!({"prompt": "a", "n": 128, "max_tokens": 60_000, "ignore_eos": true});
    let _endless = engine.stream(COMPLETIONS, endless).await;
    engine.wait_for("vllm:num_requests_running", 48.0).await;
    // Its waiting choices are over the queue's limit of tokens, and ahead of nobody.
    let other = engine.post(COMPLETIONS).header("weir-max-queue-tokens", 0);
    assert_eq!(other.json(&json!({"prompt": "b"})).send().await.unwrap().status(), 200);
    engine.scrape().await.assert(&[("vllm:num_requests_waiting", 80)]);
}
