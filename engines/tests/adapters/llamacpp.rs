use super::*;

fn body(running: u32, waiting: u32, steps: u32, slots: f64, predicted: u32) -> String {
    format!(
        "llamacpp:requests_processing {running}\nllamacpp:requests_deferred {waiting}\n\
         llamacpp:n_decode_total {steps}\nllamacpp:n_busy_slots_per_decode {slots}\n\
         llamacpp:prompt_tokens_total 40\nllamacpp:prompt_seconds_total 0.1\n\
         llamacpp:tokens_predicted_total {predicted}\n\
         llamacpp:tokens_predicted_seconds_total {}\n",
        0.01 * f64::from(predicted)
    )
}

#[test]
fn answers_count_by_their_busy_slots_and_not_again_at_their_end() {
    let mut llama = Replica::started(Engine::LlamaCpp);
    let first = llama.read(&body(1, 0, 100, 1.0, 0));
    let second = llama.read(&body(3, 0, 200, 2.0, 0));
    assert_eq!((served(&first).1, served(&second).1), (100.0, 400.0));
    assert_near(cost(&second).busy_seconds - cost(&first).busy_seconds, 1.0);
    let third = llama.read(&body(0, 0, 250, 2.2, 550));
    assert_near(served(&third).1, 550.0);
    assert_near(cost(&third).busy_seconds - cost(&second).busy_seconds, 0.5);
}

#[test]
fn embeddings_are_busy_for_their_prompts_and_generate_nothing() {
    let reading = Replica::started(Engine::LlamaCpp).read(&body(0, 2, 4, 1.0, 0));
    assert_eq!((served(&reading), cost(&reading).busy_seconds), ((40.0, 0.0), 0.1));
    assert_eq!((reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue), (512.0, 0.0));
}

#[test]
fn the_assumed_prompt_allows_for_cache_hits() {
    let body = body(1, 2, 100, 1.0, 0) + "llamacpp:prompt_tokens_cached_total 120";
    let reading = Replica::started(Engine::LlamaCpp).read(&body);
    assert_eq!(reading.prefill_tokens_in_queue, 128.0);
}
