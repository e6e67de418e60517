use serde_json::{Value, json};

use super::*;
use crate::request::summarise;
use crate::route::Route;

fn request(route: Route, mut body: Value) -> Summary {
    body["model"] = "m".into();
    summarise(route, body.to_string().as_bytes()).unwrap().1
}

/// 6,000 bytes with its quotes.
fn text() -> Summary {
    request(Route::Completions, json!({"prompt": "a".repeat(5998), "max_tokens": 4096, "n": 2}))
}

fn messages(parts: &[Value]) -> Value {
    json!({"messages": [{"role": "user", "content": parts}]})
}

fn chat(parts: &[Value]) -> Summary {
    request(Route::Chat, messages(parts))
}

fn photo_url() -> String {
    format!("data:image/jpeg;base64,{}", "A".repeat(2_000_000))
}

fn photo() -> Value {
    json!({"type": "image_url", "image_url": {"url": photo_url()}})
}

fn link() -> Value {
    json!({"type": "image_url", "image_url": {"url": "https://example.com/a.jpg"}})
}

fn prompt_usage(tokens: usize) -> Usage {
    Usage { prompt_tokens: Some(tokens), ..Usage::default() }
}

#[track_caller]
fn assert_prefill(estimator: &Estimator, request: Summary, expected: u64) {
    let (prefill, _) = tokens(estimator, request);
    assert!(prefill.abs_diff(expected) <= expected / 20, "{prefill} is not about {expected}");
}

fn usage(answer: &str) -> Usage {
    let mut usage = Usage::default();
    usage.scan(answer.as_bytes());
    usage
}

fn tokens(estimator: &Estimator, request: Summary) -> (u64, u64) {
    let demand = estimator.demand(&request, 0);
    (demand.prefill_tokens, demand.decode_tokens)
}

#[test]
fn one_answer_corrects_bytes_per_token_and_the_output_length() {
    let mut estimator = Estimator::default();
    assert_eq!(tokens(&estimator, text()), (1500, 512));
    let answer = r#"{"usage":{"prompt_tokens": 3000,"completion_tokens":80}}"#;
    estimator.learn(&text(), usage(answer));
    let (prefill, decode) = tokens(&estimator, text());
    assert!((2950..=3000).contains(&prefill), "{prefill}");
    assert_eq!(decode, 80);
}

#[test]
fn a_stream_without_usage_is_measured_by_its_events() {
    let mut estimator = Estimator::default();
    estimator.learn(&text(), Usage { token_events: 4, ..Usage::default() });
    assert_eq!(tokens(&estimator, text()), (1500, 4));
}

#[test]
fn the_length_of_answers_is_learned_for_each_tier_apart() {
    let (mut estimator, flex) = (Estimator::default(), Summary { tier: Tier::Flex, ..text() });
    estimator.learn(&text(), usage(r#"{"completion_tokens":80}"#));
    estimator.learn(&flex, usage(r#"{"completion_tokens":4000}"#));
    assert_eq!((tokens(&estimator, text()).1, tokens(&estimator, flex).1), (80, 4000));
}

#[test]
fn one_request_cannot_claim_an_endless_queue() {
    let greedy =
        Summary { max_tokens: Some(usize::MAX), ignore_eos: true, choices: usize::MAX, ..text() };
    assert_eq!(tokens(&Estimator::default(), greedy).1, 131_072);
}

#[test]
fn a_photo_costs_what_usage_has_shown_whether_it_is_inline_or_a_link() {
    let mut estimator = Estimator::default();
    assert_prefill(&estimator, chat(&[photo()]), 1000);
    estimator.learn(&chat(&[photo()]), prompt_usage(600));
    assert_prefill(&estimator, chat(&[photo()]), 600);
    assert_prefill(&estimator, chat(&[link(), link(), link()]), 1800);
}

#[test]
fn media_leave_the_bytes_per_token_of_text_alone() {
    let mut estimator = Estimator::default();
    estimator.learn(&chat(&[photo()]), prompt_usage(600));
    estimator.learn(&chat(&[link()]), prompt_usage(600));
    assert_eq!(tokens(&estimator, text()).0, 1500);
}

#[test]
fn each_kind_of_media_has_a_cost_of_its_own_even_when_one_never_comes_alone() {
    let audio = json!({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}});
    let (image, both) = (chat(&[link()]), chat(&[link(), audio.clone()]));
    let mut estimator = Estimator::default();
    for _ in 0..300 {
        estimator.learn(&image, prompt_usage(300));
        estimator.learn(&both, prompt_usage(3300));
    }
    assert_prefill(&estimator, image, 300);
    assert_prefill(&estimator, chat(&[audio]), 3000);
}

#[test]
fn the_error_in_a_long_text_is_not_charged_to_the_image_beside_it() {
    let mut estimator = Estimator::default();
    estimator.learn(&chat(&[link()]), prompt_usage(600));
    let long = json!({"type": "text", "text": "a".repeat(400_000)});
    estimator.learn(&chat(&[long, link()]), prompt_usage(120_600));
    assert_prefill(&estimator, chat(&[link()]), 600);
}

#[test]
fn an_embedding_may_have_media_in_its_messages_or_its_inputs() {
    let inputs = [json!(photo_url()), json!([photo()]), json!([{"image": photo_url()}])];
    for body in
        inputs.map(|input| json!({"input": input})).into_iter().chain([messages(&[photo()])])
    {
        assert_prefill(&Estimator::default(), request(Route::Embeddings, body), 1000);
    }
}

#[test]
fn one_request_cannot_claim_endless_media_or_sequences() {
    let videos = chat(&vec![json!({"video": ""}); 1000]);
    let demand = Estimator::default().demand(&Summary { choices: usize::MAX, ..videos }, 0);
    assert!((131_072..135_000).contains(&demand.prefill_tokens), "{demand:?}");
    assert_eq!(demand.sequences, 2048);
}

#[test]
fn a_request_is_as_many_sequences_as_an_engine_counts() {
    let turn = json!({"role": "user", "content": "hi"});
    let cases = [
        (Route::Chat, json!({"messages": [turn, turn], "n": 3}), 3),
        (Route::Chat, json!({"messages": [turn], "n": 0}), 1),
        (Route::Completions, json!({"prompt": "a, b"}), 1),
        (Route::Completions, json!({"prompt": [1, 2, 3]}), 1),
        (Route::Completions, json!({"prompt": ["a", "b,c", "d"], "n": 2}), 6),
        (Route::Completions, json!({"prompt": [[1, 2], [3]]}), 2),
        (Route::Embeddings, json!({"input": ["a", "b", "c"], "n": 2}), 3),
        (Route::Embeddings, json!({"input": [{"text": "a"}, {"image": "b"}]}), 2),
        (Route::Embeddings, json!({"input": [turn, turn]}), 1),
        (Route::Embeddings, json!({"messages": [turn, turn]}), 1),
        (Route::Embeddings, json!({"input": []}), 1),
    ];
    for (route, body, sequences) in cases {
        let demand = Estimator::default().demand(&request(route, body.clone()), 0);
        assert_eq!(demand.sequences, sequences, "{body}");
    }
}

#[test]
fn each_prompt_of_a_batch_is_expected_to_generate_and_teaches_its_own_length() {
    let batch = request(Route::Completions, json!({"prompt": ["a", "b", "c"], "n": 2}));
    let mut estimator = Estimator::default();
    assert_eq!(tokens(&estimator, batch).1, 6 * 256);
    estimator.learn(&batch, Usage { completion_tokens: Some(6 * 50), ..Usage::default() });
    assert_eq!(tokens(&estimator, chat(&[])).1, 50);
}
