use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::opening::OPENING_BYTES;

fn summary(route: Route, body: Value) -> Summary {
    summarise(route, body.to_string().as_bytes()).unwrap().1
}

fn chat(turns: &[&str]) -> Conversation {
    let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
    let messages: Vec<_> =
        roles.zip(turns).map(|(role, text)| json!({"role": role, "content": text})).collect();
    summary(Route::Chat, json!({"model": "m", "messages": messages})).conversation.unwrap()
}

#[test]
fn the_turns_of_a_chat_share_a_key_and_chats_that_share_a_system_prompt_do_not() {
    let (first, second) = (chat(&["be brief", "hi"]), chat(&["be brief", "hi", "yes?", "so"]));
    assert_eq!(first.key, second.key);
    assert_eq!((first.continued, second.continued), (false, true));
    assert_ne!(first.key, chat(&["be brief", "hello"]).key);
}

#[test]
fn token_ids_are_counted_and_an_embedding_generates_nothing() {
    let embedding = summary(Route::Embeddings, json!({"model": "m", "input": [[1, 2], [3]]}));
    assert_eq!((embedding.prompt, embedding.choices), (Prompt::Tokens(3), 0));
    let texts = summary(Route::Completions, json!({"model": "m", "prompt": ["a,b"], "n": 2}));
    assert_eq!((texts.prompt, texts.choices), (Prompt::TextBytes(7), 2));
}

#[test]
fn responses_and_messages_are_measured_and_followed_like_chats() {
    let (long, turn) = ("a".repeat(4000), json!({"role": "user", "content": "hi"}));
    let image = json!({"type": "image", "source": {"type": "base64", "data": "A".repeat(99_999)}});
    let shown = json!({"role": "user", "content": [image]});
    let call = json!({"type": "function_call", "name": "f"});
    for (route, mut body) in [
        (
            Route::Responses,
            json!({"instructions": long, "input": [turn, call], "max_output_tokens": 9}),
        ),
        (Route::Messages, json!({"system": long, "messages": [turn, shown], "max_tokens": 9})),
    ] {
        body["model"] = "m".into();
        let seen = summary(route, body);
        assert!(matches!(seen.prompt, Prompt::TextBytes(4000..4200)), "{seen:?}");
        assert_eq!((seen.max_tokens, seen.answers()), (Some(9), 1));
        assert!(seen.conversation.is_some());
    }
}

#[test]
fn a_query_counts_once_for_each_document_and_tokenizing_counts_for_nothing() {
    let body = json!({"model": "m", "query": "q".repeat(1000), "documents": ["a", "b", "c"]});
    let rerank = summary(Route::Scores, body.clone());
    assert!(matches!(rerank.prompt, Prompt::TextBytes(3000..3100)), "{rerank:?}");
    assert_eq!((rerank.prompts, rerank.answers()), (3, 0));
    assert_eq!(summary(Route::Tokenizer, body).prompt, Prompt::Tokens(0));
}

#[test]
fn every_service_tier_but_flex_is_served_alike() {
    let tier = |tier| summary(Route::Chat, json!({"model": "m", "service_tier": tier})).tier;
    assert_eq!(tier(json!("flex")), Tier::Flex);
    for other in [json!("auto"), json!("priority"), json!("a-later-one"), json!(null), json!(3)] {
        assert_eq!(tier(other), Tier::Default);
    }
}

#[test]
fn fields_of_the_wrong_type_are_left_for_the_engine_to_refuse() {
    let body = json!({"model": "m", "messages": 7, "max_tokens": -1, "n": "two"});
    let odd = summary(Route::Chat, body);
    assert_eq!((odd.max_tokens, odd.choices, odd.conversation), (None, 1, None));
}

#[test]
fn a_body_without_exactly_one_model_is_refused() {
    for body in ["", "{", "{}", r#"["m"]"#, r#"{"model":1}"#, r#"{"model":"a","model":"b"}"#] {
        let refusal = summarise(Route::Chat, body.as_bytes()).unwrap_err();
        assert!(matches!(refusal, Refusal::Malformed(_)), "{body}");
    }
}

#[test]
fn nesting_of_any_depth_takes_no_stack() {
    let nest = "[".repeat(100_000) + &"]".repeat(100_000);
    let body = format!(r#"{{"model":"m","x":{nest},"n":{nest},"messages":{nest}}}"#);
    let batch = format!(r#"{{"model":"m","prompt":{nest},"input":[{{"role":{nest}}}]}}"#);
    for (route, body) in [Route::Chat, Route::Completions, Route::Embeddings]
        .into_iter()
        .zip([&body, &batch, &batch])
    {
        assert_eq!(summarise(route, body.as_bytes()).unwrap().1.prompts, 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_prompt_is_measured_even_when_its_opening_ends_inside_a_character(
        prompt in "\\PC{0,400}",
    ) {
        let json = json!(prompt).to_string();
        let seen = summary(Route::Completions, json!({"model": "m", "prompt": prompt}));
        prop_assert_eq!(seen.prompt, Prompt::TextBytes(json.len()));
        prop_assert_eq!(seen.conversation.is_some(), json.len() >= OPENING_BYTES);
    }
}
