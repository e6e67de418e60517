use super::*;

/// After `batches` of four inputs of 100 tokens, each followed by a poll that found none.
fn after(batches: f64, seconds_each: f64, waiting: u32) -> String {
    format!("te_queue_size {waiting}\n")
        + &histogram("te_batch_next_size", 4.0 * batches, 2.0 * batches)
        + &histogram("te_embed_inference_duration", 4.0 * batches * seconds_each, 4.0 * batches)
        + &histogram("te_batch_next_tokens", 400.0 * batches, 2.0 * batches)
        + &format!("te_batch_next_tokens_bucket{{le=\"1\"}} {batches}\n")
}

#[test]
fn a_light_load_is_busy_only_for_its_batches() {
    let mut tei = Replica::started(Engine::Tei);
    let reading = tei.read(&after(3.0, 0.005, 0));
    // Batches are taken to vary, so that an input shares its batch with a little over the mean.
    assert_near(cost(&reading).busy_seconds, 0.015 * 4.0 / 4.375);
    assert_near(reading.requests_running, 4.0 * 0.015);
    assert_eq!((cost(&reading).steps, served(&reading)), (3.0, (1200.0, 0.0)));
    assert!(tei.read(&after(3.0, 0.005, 0)).is_idle());
}

#[test]
fn a_standing_queue_is_full_load_and_holds_no_decode_tokens() {
    let mut tei = Replica::new(Engine::Tei);
    tei.adapter.learn_sizes(br#"{"max_batch_tokens": 16384, "max_batch_requests": null}"#);
    tei.read(&after(1.0, 0.3, 12));
    let reading = tei.read(&after(4.0, 0.3, 12));
    assert_eq!((reading.tokens_in_queue(), cost(&reading).busy_seconds), (1200.0, 1.0));
    assert_eq!((reading.batch_token_budget, reading.max_sequences), (Some(16384.0), None));
}

#[test]
fn a_batch_longer_than_an_interval_counts_whole() {
    let mut tei = Replica::started(Engine::Tei);
    let busy = [(); 4].map(|()| cost(&tei.read(&after(1.0, 2.5, 0))).busy_seconds);
    assert_eq!(busy, [1.0, 2.0, 2.5, 2.5]);
}
