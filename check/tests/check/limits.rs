//! Input that is broken, or past a limit, is refused in words.

use proptest::prelude::*;
use weir_check::{Budget, check_at_most};

use super::*;

#[track_caller]
fn refusal(name: &str, text: &str) -> String {
    let finding = only_finding(check_file(name, text, &vllm()));
    assert_eq!((finding.severity, finding.code), (Severity::Error, Code::Unreadable));
    finding.to_string()
}

#[test]
fn a_yaml_alias_bomb_is_refused() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let bomb = format!("a0: &a0 lol\n{}", (0..30).map(level).collect::<String>());
    assert!(refusal("b.yaml", &bomb).contains("aliases expand past the limit"));
    assert!(refusal("b.yaml", "a: &a [*a]").contains("inside its own anchor"));
}

#[test]
fn deep_nesting_is_refused_in_json_in_yaml_and_through_aliases() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let link = |n: usize| format!("a{}: &a{} [*a{n}]\n", n + 1, n + 1);
    let chain = format!("a0: &a0 x\n{}", (0..200).map(link).collect::<String>());
    for (name, text) in [
        ("d.json", nested(200)),
        ("d.json", nested(100_000)),
        ("d.yaml", "- ".repeat(200)),
        ("d.yaml", chain),
    ] {
        assert!(refusal(name, &text).contains("limit of 100 levels"));
    }
}

#[test]
fn a_huge_file_is_refused_even_if_it_never_ends() {
    assert!(refusal("d.json", &" ".repeat(17 << 20)).contains("limit of 16 MiB"));
    assert!(weir_check::read_bounded(std::io::repeat(b' ')).is_err());
}

#[test]
fn strings_within_strings_end_somewhere() {
    let wrap = |inner: String, _| format!("expr: 0\ninner: |\n  {}", inner.replace('\n', "\n  "));
    let report = check_file("c.yaml", &(0..6).fold(dashboard("deep"), wrap), &vllm());
    assert!(report.metrics.is_empty() && report.not_judged.len() == 1, "{report:?}");
}

#[test]
fn a_syntax_error_names_its_line() {
    assert!(
        refusal("d.json", "{\n\"panels\": [],\n}")
            .starts_with("d.json:2: cannot read the file: it is not valid JSON")
    );
    assert!(refusal("r.yaml", "a: 1\nb: [\nc: 2\n}").contains("not valid YAML"));
    assert!(refusal("r.yaml", "{{- if .Values.on }}\na: 1\n{{- end }}").contains("helm template"));
    assert!(refusal("d.json", "{\0}\0").contains("save it as UTF-8"));
}

/// The errors in files that are read with one budget.
fn errors_within(mut budget: Budget, texts: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let documents = texts.iter().map(|text| {
        std::fs::write(&path, text).unwrap();
        Document::read_within(&path, "file", &mut budget)
    });
    check(&Vec::from_iter(documents), &vllm()).errors().map(|it| it.message.clone()).collect()
}

#[test]
fn values_are_counted_for_each_file_in_json_and_in_yaml() {
    for (start, end) in [("[", "0]"), ("a: [", "0]")] {
        let zeros = |count| format!("{start}{}{end}", "0,".repeat(count));
        assert_eq!(errors_within(Budget::new(100, 100), &[&zeros(90), &zeros(90)]), [""; 0]);
        let errors = errors_within(Budget::new(100, 100), &[&zeros(110)]);
        assert!(matches!(&errors[..], [it] if it.contains("limit of 100 values")), "{errors:?}");
    }
}

#[test]
fn names_and_aliases_are_counted_over_all_files_of_a_budget() {
    let names = dashboard(&["up"; 60].join(" + "));
    let aliases = format!("a: &a {}\nb: [{}]", "x".repeat(1000), "*a,".repeat(600));
    for (text, saying) in [(names, "limit of 100"), (aliases, "aliases expand")] {
        assert_eq!(errors_within(Budget::new(1000, 100), &[&text]), [""; 0]);
        let errors = errors_within(Budget::new(1000, 100), &[&text, &text]);
        assert!(matches!(&errors[..], [it] if it.contains(saying)), "{errors:?}");
    }
}

#[test]
fn a_report_that_is_cut_short_says_so() {
    let text = dashboard(&["vllm:num_requests_swapped"; 5].join(" + "));
    let report = check_at_most(&[Document::parse("d.json", text.as_bytes())], &vllm(), 2);
    assert_eq!(report.errors().count(), 3);
    assert!(report.findings[2].message.starts_with("3 errors, 0 warnings"), "{report:?}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_is_reported_within_its_lines_and_never_panics(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        cut in any::<prop::sample::Index>(),
        name in prop::sample::select(vec!["c.yaml", "d.json"]),
    ) {
        let inner = dashboard("sum by (é) (rate(vllm:gpu_cache_usage_perc{a=\"b\"}[$__interval]))");
        let text = if name == "d.json" { inner } else { format!("data:\n  d.json: {inner:?}\n") };
        let mut bytes = text.into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
            let documents = [Document::parse(name, bytes)];
            let report = check(&documents, &vllm());
            let lines = bytes.split(|&byte| byte == b'\n').count();
            prop_assert!(report.findings.iter().all(|finding| (1..=lines).contains(&finding.line)));
            prop_assert!(report.render(false).contains("the queries use"));
            let is_fixable = report.findings.iter().any(Finding::is_fixable);
            prop_assert_eq!(documents[0].fixed(&report.findings).is_some(), is_fixable);
        }
    }
}

#[test]
fn what_would_be_copied_many_times_in_memory_is_refused() {
    let nested = format!("a: |\n b: |\n  expr: up\n  c: {}\n", "a".repeat(3 << 20));
    for (bytes, cause) in [(nested.into_bytes(), "limit of 2 MiB"), (vec![0x80; 99], "not text")] {
        let finding = only_finding(check(&[Document::parse("a.yaml", &bytes)], &vllm()));
        assert!(finding.code == Code::Unreadable && finding.message.contains(cause), "{finding}");
    }
}
