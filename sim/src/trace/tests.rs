mod layout;

use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<Trace, TextError> {
    Trace::parse(text.as_bytes(), &Layout::default())
}

fn read(text: &str) -> Vec<(f64, u32, u32)> {
    let trace = parse(text).unwrap_or_else(|flaw| panic!("{flaw:?} in {text}"));
    let rounded = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
    trace.requests.iter().map(|r| (rounded(r.arrival), r.prompt_tokens, r.output_tokens)).collect()
}

fn refusal(text: &str) -> String {
    let TextError { line, problem } = parse(text).unwrap_err();
    format!("{line}: {problem}")
}

fn azure(first: &str, second: &str) -> String {
    format!("TIMESTAMP;ContextTokens;GeneratedTokens\n{first};4808;10\n{second};110;27\n")
}

const EXPECTED: [(f64, u32, u32); 2] = [(0.0, 4808, 10), (1.5, 110, 27)];

#[test]
fn tables_are_read_however_they_were_saved() {
    for text in [
        "seconds,prompt_tokens,output_tokens\n0,4808,10\n1.5,110,27\n",
        "Seconds;Prompt Tokens;Output Tokens\r\n0,0;4.808;10\r\n1,5;110;27\r\n;;\r\n",
        "\u{feff}Monday's traffic\n\nOUTPUT_TOKENS\tid\tSECONDS\tPROMPT_TOKENS\n27\tb\t11.5\t110\n\n10\ta\t10\t4808",
        "seconds, prompt_tokens, output_tokens\n0,\"4,808\",10.0\n# a note\n1.5 , 110 , 27\n",
        "timestamp|input_length|output_length\n0|4 808|10\n1500|110|27\n",
        "seconds,prompt_tokens,output_tokens\r0,4808,10\r1.5,110,27\r",
    ] {
        assert_eq!(read(text), EXPECTED, "{text}");
    }
}

#[test]
fn a_prompts_whole_blocks_keep_their_ids_in_json_and_in_a_table() {
    let json = r#"{"timestamp": 9, "input_length": 1100, "output_length": 1, "hash_ids": [7, 9, 3]}
        {"timestamp": 5, "input_length": 600, "output_length": 1}
        {"timestamp": 0, "input_length": 1024, "output_length": 1, "hash_ids": [7, 8]}"#;
    let table =
        "timestamp;input_length;output_length;Hash IDs\n9;1100;1;[7, 9, 3]\n5;600;1\n0;1024;1;7 8";
    for text in [json, table] {
        let trace = parse(text).unwrap();
        let [first, none, last] = [0, 1, 2].map(|index| trace.prefix(index));
        assert_eq!([first.len(), none.len(), last.len()], [2, 0, 2], "{text}");
        assert!(first[0] == last[0] && first[1] != last[1], "{text}");
    }
}

#[test]
fn json_may_be_in_a_markdown_fence() {
    let object = r#"{"seconds": 0, "prompt_tokens": 400, "output_tokens": 20}"#;
    for json in [object.to_owned(), format!("[{object}]")] {
        assert_eq!(read(&format!("```json\n{json}\n```\n")), [(0.0, 400, 20)]);
    }
}

#[test]
fn utf16_is_known_by_its_byte_order_mark() {
    let text = "\u{feff}seconds\tprompt_tokens\toutput_tokens\r\n0\t1\t2\r\n";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Trace::parse(&bytes, &Layout::default()).unwrap().requests[0].output_tokens, 2);
}

#[test]
fn mooncake_counts_milliseconds_in_lines_or_in_an_array() {
    let first = r#"{"timestamp": 0, "input_length": 4808, "output_length": 10, "hash_ids": [0]}"#;
    let second = r#"{"Output_Length": "27", "input_length": 110, "timestamp": 1500}"#;
    assert_eq!(read(&format!("{second}\n\n{first}\n")), EXPECTED);
    assert_eq!(read(&format!("[\n{first},\n{second}\n]")), EXPECTED);
    assert!(refusal(&format!("{first}\n\n{{\"timestamp\": 3")).starts_with("3: this is not"));
}

#[test]
fn dates_are_read_in_their_common_spellings() {
    for (first, second) in [
        ("2023-11-16 23:59:59.0000000", "2023-11-17 00:00:00.5000000"),
        ("2023-11-16T18:17:03Z", "2023-11-16T19:17:04.5+01:00"),
        ("2023/11/16 18:17:03 UTC", "2023/11/16 18:17:04.5 UTC"),
        ("16.11.2023 18:17:03,0", "16.11.2023 18:17:04,5"),
        ("11/16/23 11:59:59 AM", "11/16/23 12:00:00.5 PM"),
        ("12/11/2023 23:59:59", "13/11/2023 00:00:00.5"),
        ("01/02/2024 08:00:00", "01/02/2024 08:00:01.5"),
        ("Nov 16, 2023 6:17:03 PM", "16 November 2023 18:17:04.5"),
        ("1700158623", "1700158624.5"),
        ("1700158623000", "1700158624500"),
    ] {
        assert_eq!(read(&azure(first, second)), EXPECTED, "{first}");
    }
}

#[test]
fn what_can_be_read_in_two_ways_is_refused_with_its_line() {
    let dates = refusal(&azure("01/02/2024 23:59:59", "02/02/2024 00:00:01"));
    assert!(dates.starts_with("3: TIMESTAMP `02/02/2024 00:00:01` can be read in two"), "{dates}");
    let numbers = refusal("seconds;prompt_tokens;output_tokens\n0;1;1\n1,250;1;1\n");
    assert!(numbers.starts_with("3: seconds `1,250` can be read in two ways"), "{numbers}");
    assert!(refusal(&azure("45246.76", "45246.77")).contains("has no clear unit"));
}

#[test]
fn a_bad_row_is_named_by_its_line_in_the_file() {
    let with = |row| {
        refusal(&format!("Title\r\nseconds,prompt_tokens,output_tokens\r\n0,1,1\r\n\r\n{row}\r\n"))
    };
    assert!(with("1,-5,1").starts_with("5: prompt_tokens `-5` is not a whole number"));
    assert!(with("-,-,-").starts_with("5: seconds `-` is not"));
    assert!(with("#DIV/0!,5,1").starts_with("5: seconds `#DIV/0!` is not"));
    assert!(with("1,5").starts_with("5: output_tokens is missing"));
    assert!(with("NaN,5,1").starts_with("5: seconds `NaN` is not a number"));
    assert!(with("1,5,100,20").starts_with("5: the row has 4 cells"));
    assert!(with("1700158623,5,1").contains("days after the one on line 3"));
}

#[test]
fn a_file_without_a_header_or_without_rows_says_so() {
    assert!(refusal("0,10,10\n").contains("seconds,prompt_tokens,output_tokens"));
    assert!(refusal("seconds,prompt_tokens,output_tokens\n").contains("no requests"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_rows_give_a_sound_trace_or_a_message(rows in "([-0-9.,:/ eé\"]{0,20};[0-9.,]{0,5};[0-9]{1,3}\n){0,3}") {
        if let Ok(trace) = parse(&format!("seconds;prompt_tokens;output_tokens\n{rows}")) {
            prop_assert!((0.0..=LONGEST_SPAN_DAYS * 86_400.0).contains(&trace.span()));
        }
    }
}
