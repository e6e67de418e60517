//! What reaches the client when the model says particular things.

use super::*;

fn chat_with_tools() -> Value {
    let weather = json!({"type": "function", "function": {"name": "weather"}});
    json!({"messages": [{"role": "user", "content": "Rain?"}], "tools": [weather]})
}

#[tokio::test]
async fn a_stream_splits_no_character_and_leaks_no_part_of_a_stop_string() {
    let client = Fixture::default().saying("né😀 EN END more").await;
    let request = json!({"prompt": "a", "max_tokens": 99, "stop": ["END"], "stream_options": {"include_usage": true}});
    let mut events = events(client.stream(COMPLETIONS, request).await).await;

    assert_eq!(events.pop().unwrap()["usage"]["completion_tokens"], "né😀 EN END".len());
    let texts = events.iter().map(|event| event["choices"][0]["text"].as_str().unwrap());
    assert_eq!(Vec::from_iter(texts.filter(|text| !text.is_empty())), ["n", "é", "😀", " ", "EN "]);
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "stop");
}

#[tokio::test]
async fn a_stop_string_frees_the_sequence_and_counts_as_a_stop() {
    let (client, steps) = Fixture::default().gated().await;
    steps.send(Ok(u32::from(b'.'))).unwrap();
    let answer = client.answer(COMPLETIONS, json!({"prompt": "a", "stop": "."})).await;
    assert_eq!(answer["choices"][0]["text"], "");
    let scrape = client.scrape().await;
    scrape.assert_idle();
    scrape
        .assert(&[("vllm:request_success_total stop", 1), ("vllm:request_success_total abort", 0)]);
}

#[tokio::test]
async fn the_end_of_sequence_token_ends_an_answer_unless_it_is_ignored() {
    let client = Fixture::default().saying("ab").await;
    for (request, text, reason) in [
        (json!({"prompt": "a"}), "ab", "stop"),
        (json!({"prompt": "a", "ignore_eos": true, "max_tokens": 6}), "abab", "length"),
        (json!({"prompt": "a", "stop_token_ids": [b'b']}), "a", "stop"),
    ] {
        let choice = client.answer(COMPLETIONS, request).await["choices"][0].take();
        assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!(text), &json!(reason)));
    }
}

#[tokio::test]
async fn hermes_calls_come_back_as_tool_calls_whole_and_streamed() {
    let said = "Let me see.<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>\n\
                <tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool_call>";
    let client = Fixture { template: "Use <tool_call>", ..Fixture::default() }.saying(said).await;
    let oslo = json!({"name": "weather", "arguments": r#"{"city":"Oslo"}"#});

    let choice = client.answer(CHAT, chat_with_tools()).await["choices"][0].take();
    assert_eq!(choice["finish_reason"], "tool_calls");
    assert_eq!(choice["message"]["content"], "Let me see.");
    assert_eq!(choice["message"]["tool_calls"][0]["function"], oslo);
    assert_eq!(choice["message"]["tool_calls"][1]["function"]["arguments"], "{}");

    let mut single = chat_with_tools();
    single["parallel_tool_calls"] = false.into();
    let events = events(client.stream(CHAT, single).await).await;
    assert_eq!(joined(&events, "/choices/0/delta/role"), "assistant");
    assert_eq!(joined(&events, "/choices/0/delta/content"), "Let me see.");
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");
    let calls = events.iter().filter_map(|event| event.pointer("/choices/0/delta/tool_calls/0"));
    let calls: Vec<_> = calls.cloned().collect();
    assert_eq!(joined(&calls, "/function/name"), "weather");
    assert_eq!(joined(&calls, "/function/arguments"), oslo["arguments"]);
    assert_eq!(calls.len(), r#"{"city":"Oslo"}"#.len(), "each token's part is sent as it comes");
    assert!(calls.iter().all(|call| call["index"] == 0));
    assert_eq!(calls.iter().filter(|call| call["id"].is_string()).count(), 1);
}

#[tokio::test]
async fn reasoning_comes_apart_from_the_answer_and_is_not_searched_for_calls() {
    let said = "<think>\nUse <tool_call>{}? No.\n</think>\n\nIt rains.";
    let template = "{# <think> <tool_call> #}Hi";
    let client = Fixture { template, ..Fixture::default() }.saying(said).await;

    let message = client.answer(CHAT, chat_with_tools()).await["choices"][0]["message"].take();
    let events = events(client.stream(CHAT, chat_with_tools()).await).await;
    for (field, text) in [("reasoning_content", "Use <tool_call>{}? No."), ("content", "It rains.")]
    {
        assert_eq!(message[field], text);
        assert_eq!(joined(&events, &format!("/choices/0/delta/{field}")), text);
    }
    let raw = client.answer(COMPLETIONS, json!({"prompt": "a", "max_tokens": 99})).await;
    assert_eq!(raw["choices"][0]["text"], said);
}

#[tokio::test]
async fn a_reasoning_effort_of_none_tells_the_template_not_to_think() {
    let template = "{{ raise_exception(enable_thinking | tojson) }}";
    let client = Fixture { template, ..Fixture::default() }.saying("").await;
    let request = json!({"messages": [{"role": "user"}], "reasoning_effort": "none"});
    let error = refusal(client.send(CHAT, request).await, 400, "invalid_value").await;
    assert!(error["message"].as_str().unwrap().contains("false"), "{error}");
}

#[tokio::test]
async fn a_template_that_would_run_for_minutes_is_stopped() {
    let template = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let client = Fixture { template, ..Fixture::default() }.saying("").await;
    refusal(client.send(CHAT, json!({"messages": [{"role": "user"}]})).await, 400, "invalid_value")
        .await;
}

#[tokio::test]
async fn a_llama_3_call_is_a_tool_call_only_when_tools_are_allowed() {
    let said = r#"{"name": "weather", "parameters": {"city": "Oslo"}}"#;
    let client =
        Fixture { template: "ipython parameters", ..Fixture::default() }.saying(said).await;

    let message = client.answer(CHAT, chat_with_tools()).await["choices"][0]["message"].take();
    assert_eq!(message["content"], Value::Null);
    assert_eq!(message["tool_calls"][0]["function"]["arguments"], r#"{"city":"Oslo"}"#);

    let mut forbidden = chat_with_tools();
    forbidden["tool_choice"] = "none".into();
    assert_eq!(client.answer(CHAT, forbidden).await["choices"][0]["message"]["content"], said);
}

#[tokio::test]
async fn a_template_gets_text_content_and_parsed_arguments_and_may_refuse() {
    let template = "{{ raise_exception(messages | tojson) }}";
    let client = Fixture { template, ..Fixture::default() }.saying("").await;
    let call = json!({"function": {"arguments": "{\"a\":1}"}});
    let messages = json!([
        {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": null, "refusal": null, "tool_calls": [call]},
    ]);
    let error =
        refusal(client.send(CHAT, json!({"messages": messages})).await, 400, "invalid_value").await;
    let seen = r#"[{"role": "system", "content": "a\nb"}, {"role": "assistant", "tool_calls": [{"function": {"arguments": {"a": 1}}}], "content": ""}]"#;
    assert!(error["message"].as_str().unwrap().contains(seen), "{error}");

    let error =
        refusal(client.send(CHAT, chat_with_tools()).await, 400, "unsupported_parameter").await;
    assert_eq!(error["param"], "tools");
}
