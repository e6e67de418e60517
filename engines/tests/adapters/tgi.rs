use super::*;

#[test]
fn prompts_count_when_they_leave_the_queue_and_answers_with_each_step() {
    let body = |waiting: u32, admitted, steps, rest: &str| {
        format!("tgi_queue_size {waiting}\ntgi_batch_current_size 2\n{rest}")
            + "tgi_batch_current_max_tokens 1024\ntgi_batch_max_total_tokens 4096\n"
            + &histogram("tgi_request_input_length", 1000.0, 10.0)
            + &histogram("tgi_batch_next_size", admitted, 1.0)
            + &histogram("tgi_batch_inference_duration", steps * 0.01, steps)
    };
    let mut tgi = Replica::started(Engine::Tgi);
    let first = tgi.read(&body(8, 2.0, 40.0, ""));
    assert_eq!((served(&first), first.prefill_tokens_in_queue), ((200.0, 80.0), 800.0));
    assert_eq!((cost(&first).steps, cost(&first).busy_seconds), (40.0, 0.4));
    assert_eq!((first.token_capacity, first.kv_cache_usage), (Some(4096.0), Some(0.25)));

    // Two end, two take their places, and five clients give up.
    let ends = "tgi_request_success 2\ntgi_request_failure{err=\"dropped\"} 5\n".to_owned()
        + &histogram("tgi_request_generated_tokens", 160.0, 2.0);
    let second = tgi.read(&body(1, 4.0, 140.0, &ends));
    assert_eq!((served(&second), ended(&second)), ((400.0, 280.0), (Some(7.0), Some(5.0))));
    assert_eq!((second.prefill_tokens_in_queue, second.decode_tokens_in_queue), (100.0, 80.0));
}
