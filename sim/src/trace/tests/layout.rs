//! Columns by other names, and the units of their times.

use super::*;

/// The span and what was inferred, or the refusal.
fn span(text: &str, columns: &str, unit: &str) -> Result<(f64, String), String> {
    let columns = if columns.is_empty() { Columns::default() } else { columns.parse()? };
    let layout = Layout { columns, time_unit: unit.parse().ok() };
    let trace = Trace::parse(text.as_bytes(), &layout)
        .map_err(|TextError { line, problem }| format!("{line}: {problem}"))?;
    assert_eq!((trace.requests[0].prompt_tokens, trace.requests[0].output_tokens), (400, 20));
    Ok((trace.span(), trace.inferred_unit().unwrap_or_default().to_owned()))
}

fn table(header: &str, first: &str, last: &str) -> String {
    format!("{header}\n{first},400,20\n{last},900,10\n")
}

#[test]
fn a_unit_that_nobody_stated_is_reported_with_its_reason() {
    for (header, first, last, inference) in [
        ("timestamp,input_length,output_length", "0", "120000", "milliseconds, as in Mooncake"),
        ("Timestamp,Request tokens,Response tokens", "3", "123", "seconds, as in BurstGPT"),
        ("arrived_at,num_prefill_tokens,num_decode_tokens", "0.5", "120.5", "as in Vidur"),
        ("timestamp,input_length,output_length", "1700000000", "1700000120", "in seconds, since"),
        ("time,input_tokens,output_tokens", "1.7e15", "1.70000012e15", "microseconds, since"),
    ] {
        let (seconds, inferred) = span(&table(header, first, last), "", "").unwrap();
        assert!(seconds == 120.0 && inferred.contains(inference), "{seconds}: {inferred}");
    }
}

#[test]
fn a_unit_in_a_flag_or_a_name_or_a_date_needs_no_report() {
    let stated = Ok((120.0, String::new()));
    let mooncake = table("timestamp,input_length,output_length", "0", "120");
    assert_eq!(span(&mooncake, "", "s"), stated);
    for (name, last) in [("arrival_ms", "120000"), ("Time (s)", "120"), ("atMicros", "1.2e8")] {
        let text = table(&format!("{name},prompt_tokens,output_tokens"), "0", last);
        assert_eq!(span(&text, &format!("time={name}"), ""), stated, "{name}");
    }
    let litellm = r#"[{"startTime": "2026-01-05T10:00:00Z", "prompt_tokens": 400, "completion_tokens": 20},
        {"startTime": "2026-01-05T10:02:00Z", "prompt_tokens": 1, "completion_tokens": 1}]"#;
    assert_eq!(span(litellm, "", "ms"), stated);
}

#[test]
fn a_unit_that_nothing_shows_is_asked_for() {
    for (header, first, last) in [
        ("timestamp,input_length,output_length", "0.0", "1799.875"),
        ("time,prompt_tokens,output_tokens", "0", "1800"),
        ("time,prompt_tokens,output_tokens", "1700000000", "1700000000500"),
        ("TS,prompt_tokens,output_tokens", "0", "1800"),
    ] {
        let columns = format!("time={}", header.split(',').next().unwrap());
        let question = span(&table(header, first, last), &columns, "").unwrap_err();
        assert!(question.starts_with("3: ") && question.contains("--time-unit"), "{question}");
    }
}

#[test]
fn dates_and_numbers_do_not_mix() {
    let text = table("time,prompt_tokens,output_tokens", "2024-01-01 10:00:00", "5");
    assert!(span(&text, "", "s").unwrap_err().starts_with("3: time `5` is spelled differently"));
}

#[test]
fn named_columns_go_before_known_ones_and_reach_into_json() {
    let text = "seconds,At,In,Out,output_tokens\n9,0,400,20,7\n9,2,900,10,7\n";
    assert_eq!(span(text, "time=at, Prompt=IN,output=Out", "s").unwrap().0, 2.0);
    let json =
        r#"{"created": 1700000000, "usage": {"prompt_tokens": 400, "completion_tokens": 20}}"#;
    let columns = "time=created,prompt=usage.prompt_tokens,output=usage.completion_tokens";
    assert_eq!(span(json, columns, "").unwrap().0, 0.0);
}

#[test]
fn a_column_that_is_not_found_is_named_beside_those_that_are_there() {
    let text = "Monday's traffic, by the hour\nseconds;in;out\n0;400;20\n";
    let refusal = |columns| span(text, columns, "").unwrap_err();
    let unnamed = "2: found no column for the prompt or the output among `seconds`, `in`, `out`";
    assert!(refusal("").starts_with(unnamed), "{}", refusal(""));
    assert!(refusal("prompt=in,output=outt").starts_with("2: found no column for `outt` among"));
    for columns in ["in", "input=in", "prompt=", "prompt=a,prompt=b"] {
        assert!(refusal(columns).starts_with("write time=A"), "{columns}");
    }
}

fn with_columns(text: &str, columns: &str) -> Result<Trace, TextError> {
    let columns = if columns.is_empty() { Columns::default() } else { columns.parse().unwrap() };
    Trace::parse(text.as_bytes(), &Layout { columns, time_unit: None })
}

#[test]
fn tenants_and_tiers_stay_with_their_requests_under_any_names() {
    let rows = "9,1,1,ann,FLEX\n0,1,1,bob,default\n5,1,1, ann ,\n7,1,1,,priority\n";
    let table = |names| format!("seconds,prompt_tokens,output_tokens,{names}\n{rows}");
    let json = [
        (7, ""),
        (9, r#","user":{"team":"ann"},"class":"flex""#),
        (0, r#","user":{"team":"bob"}"#),
        (5, r#","user":{"team":"ann"},"class":null"#),
    ];
    let json = json.map(|(at, rest)| {
        format!(r#"{{"seconds":{at},"input_tokens":1,"output_tokens":1{rest}}}"#)
    });
    for (text, columns) in [
        (table("tenant,service_tier"), ""),
        (table("Tenant,Tier"), ""),
        (table("team,class"), "tenant=team,tier=class"),
        (json.join("\n"), "tenant=user.team,tier=class"),
    ] {
        let trace = with_columns(&text, columns).unwrap();
        let [bob, ann, unnamed, flex] = [0, 1, 2, 3].map(|index| trace.sender(index));
        assert_eq!([bob.tier, ann.tier], [Tier::Default; 2], "{text}");
        assert_eq!((unnamed, flex), (Sender::default(), Sender { tier: Tier::Flex, ..ann }));
        assert!(bob != ann && ann != unnamed && unnamed != bob, "{text}");
    }
}

#[test]
fn a_prompts_blocks_can_be_named() {
    let text = "seconds,prompt_tokens,output_tokens,pages\n0,1024,1,7 8\n";
    assert_eq!(with_columns(text, "blocks=pages").unwrap().prefix(0).len(), 2);
}

#[test]
fn an_optional_column_that_is_named_must_be_there() {
    let table = "seconds,prompt_tokens,output_tokens,team\n0,1,1,a\n";
    let json = r#"{"seconds": 0, "prompt_tokens": 1, "output_tokens": 1, "team": "a"}"#;
    for text in [table, json] {
        let TextError { line, problem } = with_columns(text, "tenant=taem").unwrap_err();
        assert!(line == 1 && problem.starts_with("found no column for `taem`"), "{problem}");
        assert!(problem.contains("`team`"), "{problem}");
    }
}
