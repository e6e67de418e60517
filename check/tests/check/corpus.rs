//! Real files from public projects, in `$WEIR_TEST_DATA/corpus`.

use std::path::PathBuf;
use std::{env, fs};

use weir_check::{check_contract, files_under};

use super::*;

fn corpus() -> PathBuf {
    PathBuf::from(env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA")).join("corpus")
}

fn documents(corpus: &std::path::Path, folder: &str, beginning: &str) -> Vec<Document> {
    let paths = files_under(&corpus.join(folder)).map(Result::unwrap);
    let named = paths.map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), path));
    let documents: Vec<_> = named
        .filter(|(name, _)| name.starts_with(beginning))
        .map(|(name, path)| Document::read(&path, &name))
        .collect();
    assert!(!documents.is_empty(), "no {folder}/{beginning}*");
    documents
}

fn current_vllms(corpus: &std::path::Path) -> [Schema; 3] {
    let saved = |name| scraped(&[&fs::read_to_string(corpus.join("scrapes").join(name)).unwrap()]);
    [vllm(), saved("vllm-0.32-cpu.prom"), saved("vllm-2026-06-live.prom")]
}

#[weir_test_needs::needs_data]
#[test]
fn each_files_names_equal_its_expected_list_and_only_known_faults_are_errors() {
    let corpus = corpus();
    let mut schemas = Vec::from(Engine::ALL.map(Schema::built_in));
    schemas.extend(current_vllms(&corpus));
    for (folder, prefix) in [("dashboards", ""), ("rules", "rules-"), ("keda", "keda-")] {
        for document in documents(&corpus, folder, "") {
            let name = document.name().to_owned();
            let list = corpus.join(format!("expected/{prefix}{name}")).with_extension("txt");
            let expected = fs::read_to_string(list).unwrap().lines().map(String::from).collect();
            assert!(!document.is_unrelated(), "{name}");
            let documents = [document];
            for schema in &schemas {
                let report = check(&documents, schema);
                assert_eq!(report.metrics, expected, "{name}");
                let is_stale = name.starts_with("vllm-0.11") || name.contains("before-1098");
                // TGI's own dashboard asks for the buckets of a summary.
                let is_known = |error: &Finding| {
                    (is_stale && error.code == Code::RenamedMetric)
                        || error.message.contains("skipped_tokens")
                };
                assert!(report.errors().all(is_known), "{}", report.render(false));
            }
        }
    }
}

#[weir_test_needs::needs_data]
#[test]
fn vllms_current_dashboards_pass_against_vllm_and_against_weir() {
    let corpus = corpus();
    let dashboards = documents(&corpus, "dashboards", "vllm-0.35");
    for schema in current_vllms(&corpus).into_iter().chain([scraped(&[&scrapes::weir_scrape()])]) {
        let report = check(&dashboards, &schema);
        assert!(
            report.errors().next().is_none() && report.not_judged.is_empty(),
            "{}",
            report.render(false)
        );
    }
}

#[weir_test_needs::needs_data]
#[test]
fn vllms_old_dashboards_fail_until_fixed_and_only_their_names_change() {
    let corpus = corpus();
    let dashboards = documents(&corpus, "dashboards", "vllm-0.11");
    for schema in current_vllms(&corpus) {
        let report = check(&dashboards, &schema);
        assert_eq!(report.errors().filter(|error| error.is_fixable()).count(), 26);
        for old in &dashboards {
            let before = fs::read_to_string(corpus.join("dashboards").join(old.name())).unwrap();
            let after = old
                .fixed(&report.findings)
                .map_or(before.clone(), |bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(check_file(old.name(), &after, &schema).errors().count(), 0);
            let renamed = |text: &str| {
                text.replace("vllm:gpu_cache", "vllm:kv_cache")
                    .replace("vllm:time_per_output_token", "vllm:inter_token_latency")
            };
            assert!(renamed(&before) == renamed(&after), "{}", old.name());
        }
    }
}

#[weir_test_needs::needs_data]
#[test]
fn every_real_scrape_keeps_its_engines_contract() {
    let corpus = corpus();
    for entry in fs::read_dir(corpus.join("scrapes")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let engine = name.split('-').next().unwrap().parse().unwrap();
        let body = fs::read_to_string(entry.path()).unwrap();
        assert_eq!(check_contract(&name, &Exposition::parse(&body).unwrap(), engine), []);
    }
}
