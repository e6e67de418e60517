//! The names that a history is read by, against real engines' scrapes.

use weir_engines::names::known;
use weir_metrics::exposition::Exposition;
use weir_sim::Engine;
use weir_sim::history::{HistoryError, Names, Recorder, Series, sum_histograms};

const SCRAPES: u32 = 100;

fn real_scrape(file: &str) -> String {
    let data = std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    std::fs::read_to_string(format!("{data}/corpus/scrapes/{file}.prom")).unwrap()
}

/// A pod that does between any two scrapes all that this one had done.
fn repeated(scrape: &Exposition<'_>) -> Vec<Series> {
    let samples = scrape.families().iter().flat_map(|family| &family.samples);
    let series = samples.map(|sample| {
        let labels =
            sample.labels.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let grows = ["_total", "_sum", "_count"].iter().any(|end| sample.name.ends_with(end));
        let at = |index| (15.0 * index, sample.value * if grows { index } else { 1.0 });
        Series {
            labels: labels.chain([("__name__".into(), sample.name.to_string())]).collect(),
            samples: (0..=SCRAPES).map(f64::from).map(at).collect(),
        }
    });
    series.collect()
}

fn recorded(names: &'static Names, scrape: &Exposition<'_>) -> Recorder {
    let mut recorder = Recorder::new(names, 0.0, 15.0 * f64::from(SCRAPES));
    recorder.add(&repeated(scrape)).unwrap();
    recorder
}

fn names(engine: Engine) -> &'static Names {
    Names::ALL.iter().find(|names| names.engine == engine).unwrap()
}

#[test]
fn every_name_is_in_its_engines_table_and_old_names_are_read_too() {
    for names in Names::ALL {
        let buckets = [names.output_buckets, names.first_token_buckets];
        for name in buckets.iter().chain(&names.prompt_buckets).chain(names.replica_markers) {
            assert!(known(name).is_some(), "{name}");
        }
    }
    let spellings = names(Engine::Vllm).spellings();
    let today = spellings["vllm:time_per_output_token_seconds_sum"];
    assert_eq!(today, "vllm:inter_token_latency_seconds_sum");
    assert!(spellings.contains_key("vllm:gpu_cache_usage_perc"));
    assert!(spellings.contains_key("vllm:cache_config_info"));
}

#[weir_test_needs::needs_data]
#[test]
fn a_real_vllm_gives_its_requests_and_their_sizes() {
    let text = real_scrape("vllm-0.32-cpu");
    let (scrape, names) = (Exposition::parse(&text).unwrap(), names(Engine::Vllm));
    let [prompts, outputs] = [names.prompt_buckets[0], names.output_buckets].map(|name| {
        let buckets =
            scrape.samples(name).map(|it| (it.label("le").unwrap().parse().unwrap(), it.value));
        sum_histograms(vec![buckets.collect()]).unwrap()
    });
    let history = recorded(names, &scrape).finish().unwrap();
    assert_eq!(history.missing_steps, None);
    let trace = history.traffic(Some(&prompts), Some(&outputs)).unwrap().trace;

    let requests = trace.requests();
    assert_eq!(requests.len(), 59 * SCRAPES as usize);
    let mean = |of: &dyn Fn(&weir_sim::Request) -> u32| {
        requests.iter().map(|request| f64::from(of(request))).sum::<f64>() / requests.len() as f64
    };
    assert!((mean(&|it| it.prompt_tokens) - 7963.0 / 59.0).abs() < 0.1);
    assert!((mean(&|it| it.output_tokens) - 5457.0 / 59.0).abs() < 0.1);
    // Three of the 59 had over 200 tokens. Of exponential sizes, 14 would.
    let long = 59.0 * mean(&|it| u32::from(it.prompt_tokens > 200));
    assert!((2.0..6.0).contains(&long), "{long}");
}

#[weir_test_needs::needs_data]
#[test]
fn a_vllm_of_2024_gives_its_traffic_and_lacks_steps() {
    let text = real_scrape("vllm-2024-08-kubeai");
    let history = recorded(names(Engine::Vllm), &Exposition::parse(&text).unwrap());
    let history = history.finish().unwrap();
    assert_eq!(history.missing_steps, Some("vllm:iteration_tokens_total_count"));
    let trace = history.traffic(None, None).unwrap().trace;
    // Nine had a first token, of which six had ended.
    assert!((6..=9).contains(&(trace.requests().len() as u32 / SCRAPES)));
    let prompts: u32 = trace.requests().iter().map(|request| request.prompt_tokens).sum();
    assert!(prompts.abs_diff(90 * SCRAPES) < 2 * SCRAPES, "{prompts}");
}

#[weir_test_needs::needs_data]
#[test]
fn sglangs_excerpt_lacks_only_the_count_of_requests() {
    let text = real_scrape("sglang-docs-excerpt");
    let history = recorded(names(Engine::Sglang), &Exposition::parse(&text).unwrap()).finish();
    let missing = HistoryError::MissingMetrics(vec!["sglang:num_requests_total".to_owned()]);
    assert_eq!(history.err(), Some(missing));
}
