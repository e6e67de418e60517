//! The gauges and admission, read while a step is held.

use super::*;

const IN_BATCH: &str = "vllm:total_tokens_in_current_batch";
const ABORTED: &str = "vllm:request_success_total abort";

#[tokio::test]
async fn tokens_in_queue_are_unscheduled_prompts_and_the_output_expected_of_those_waiting() {
    let (client, _steps) = Fixture::default().gated().await;
    let _running = client.stream(COMPLETIONS, completion(1, 100, 500)).await;
    client.wait_for(IN_BATCH, 32.0).await;
    let _capped =
        client.stream(COMPLETIONS, json!({"prompt": "12345", "max_tokens": 10, "n": 3})).await;
    let _open_ended = client.stream(COMPLETIONS, completion(2, 7, 900)).await;
    let exact = json!({"prompt": "abc", "max_tokens": 900, "ignore_eos": true});
    let _exact = client.stream(COMPLETIONS, exact).await;

    let (prefill, decode) = (100 - 32 + 3 * 5 + 7 + 3, 3 * 10 + 256 + 900);
    client.scrape().await.assert(&[
        ("weir_tokens_in_queue prefill", prefill),
        ("weir_tokens_in_queue decode", decode),
        ("vllm:total_tokens_in_queue", prefill + decode),
        ("vllm:num_requests_running", 1),
        ("vllm:num_requests_waiting", 5),
    ]);
}

#[tokio::test]
async fn the_expected_output_follows_the_answers_seen() {
    let (client, steps) = Fixture::default().gated().await;
    [1, 1, EOS].into_iter().for_each(|token| steps.send(Ok(token)).unwrap());
    client.answer(COMPLETIONS, completion(1, 4, 500)).await;
    let _running = client.stream(COMPLETIONS, completion(2, 4, 500)).await;
    client.wait_for(IN_BATCH, 4.0).await;
    let _waiting = client.stream(COMPLETIONS, completion(3, 4, 500)).await;
    client.scrape().await.assert(&[("weir_tokens_in_queue decode", 3)]);
}

/// vllm-project/vllm issues 29928 and 22545: gauges stayed high until the next step, and routers
/// starved the pod.
#[tokio::test]
async fn gauges_return_to_zero_when_all_are_cancelled_with_no_further_step() {
    let (client, steps) = Fixture::default().gated().await;
    let running = client.stream(COMPLETIONS, completion(1, 100, 50)).await;
    client.wait_for(IN_BATCH, 32.0).await;
    let streamed = client.stream(COMPLETIONS, completion(2, 100, 50)).await;
    tokio::select! {
        _ = client.send(COMPLETIONS, completion(3, 100, 50)) => panic!("no step has ended"),
        _ = client.wait_for("weir_tokens_in_queue decode", 100.0) => drop((running, streamed)),
    }

    let scrape = client.wait_for(ABORTED, 3.0).await;
    scrape.assert_idle();
    scrape.assert(&[("weir_steps_total", 0)]);
    drop(steps);
    client.wait_for(IN_BATCH, 0.0).await.assert(&[("weir_steps_total", 1)]);
}

/// vllm-project/vllm issues 31503 and 55634: an abort raised the token counters, and no
/// per-request metric.
#[tokio::test]
async fn a_request_aborted_after_its_prefill_is_counted_with_its_tokens() {
    let (client, steps) = Fixture::default().gated().await;
    steps.send(Ok(1)).unwrap();
    let mut response = client.stream(COMPLETIONS, completion(1, 10, 50)).await;
    response.chunk().await.unwrap();
    drop(response);
    client.wait_for("vllm:request_generation_tokens_sum", 1.0).await;
    client.wait_for(ABORTED, 1.0).await;
    client.scrape().await.assert(&[
        ("vllm:prompt_tokens_total", 10),
        ("vllm:request_prompt_tokens_sum", 10),
        ("vllm:e2e_request_latency_seconds_count", 1),
    ]);
}

#[tokio::test]
async fn the_admission_header_refuses_only_above_its_number_and_only_who_sends_it() {
    let (client, _steps) = Fixture::default().gated().await;
    let send = |allowed: &str| {
        let body = json!({"prompt": "12345", "max_tokens": 5, "stream": true});
        client.post(COMPLETIONS).header("weir-max-queue-tokens", allowed).json(&body).send()
    };
    let running = send("0").await.unwrap();
    client.wait_for(IN_BATCH, 5.0).await;
    let first_waiting = send("0").await.unwrap();
    refusal(send("9").await.unwrap(), 429, "engine_busy").await;
    let second_waiting = send("10").await.unwrap();
    assert_eq!([&running, &first_waiting, &second_waiting].map(|it| it.status()), [200; 3]);

    let _without_header = client.stream(COMPLETIONS, completion(1, 5, 5)).await;
    refusal(send("many").await.unwrap(), 400, "invalid_value").await;
    let counts = [("vllm:total_tokens_in_queue", 30), ("vllm:admission_rejections_total busy", 1)];
    client.scrape().await.assert(&counts);
}

#[tokio::test]
async fn of_many_that_arrive_at_once_only_one_finds_the_queue_empty() {
    let (client, _steps) = Fixture::default().gated().await;
    let _running = client.stream(COMPLETIONS, completion(1, 5, 5)).await;
    client.wait_for(IN_BATCH, 5.0).await;
    let body = json!({"prompt": "12345", "stream": true});
    let send = |_| client.post(COMPLETIONS).header("weir-max-queue-tokens", 0).json(&body).send();
    let responses = futures::future::try_join_all((0..8).map(send)).await.unwrap();
    assert_eq!(responses.iter().filter(|response| response.status() == 200).count(), 1);
}

#[tokio::test]
async fn a_queue_full_of_sequences_or_of_tokens_answers_429_with_retry_after() {
    for queue in
        [QueueLimits { sequences: 1, tokens: 999 }, QueueLimits { sequences: 999, tokens: 10 }]
    {
        let (client, steps) = Fixture { queue, ..Fixture::default() }.gated().await;
        let _running = client.stream(COMPLETIONS, completion(1, 5, 5)).await;
        client.wait_for(IN_BATCH, 5.0).await;
        let waiting = client.stream(COMPLETIONS, completion(2, 5, 5)).await;

        let refused = client.send(COMPLETIONS, completion(3, 5, 5)).await;
        assert_eq!(refused.headers()["retry-after"], "1");
        refusal(refused, 429, "queue_full").await;
        drop(steps);
        assert_eq!(events(waiting).await.len(), 5);
        client.answer(COMPLETIONS, completion(3, 5, 5)).await;
    }
}

#[tokio::test]
async fn time_per_prefill_token_is_a_tokens_share_of_its_step() {
    let capacity = Capacity { sequences: 3, ..Fixture::default().capacity };
    let (client, steps) = Fixture { capacity, ..Fixture::default() }.gated().await;
    let first = client.stream(COMPLETIONS, completion(1, 1, 1)).await;
    client.wait_for(IN_BATCH, 1.0).await;
    let long = client.stream(COMPLETIONS, completion(2, 30, 1)).await;
    let short = client.stream(COMPLETIONS, completion(3, 2, 1)).await;
    steps.send(Ok(1)).unwrap();
    events(first).await;
    let before = client.wait_for(IN_BATCH, 32.0).await;
    drop(steps);
    futures::join!(events(long), events(short));

    let after = client.scrape().await;
    let grown = |series| after.value(series) - before.value(series);
    let each = grown("weir_busy_seconds_total") * 1e3 / 32.0;
    let both = grown("vllm:time_per_prefill_token_milliseconds_sum");
    assert!((both / each - 2.0).abs() < 0.01, "{both} ms for two requests, {each} for a token");
}
