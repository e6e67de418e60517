//! What is counted, from scrapes with the faults that real ones have.

use super::*;

fn totals(trace: &Trace) -> [f64; 3] {
    let sum = |of: fn(&Request) -> u32| trace.requests().iter().map(|r| f64::from(of(r))).sum();
    [sum(|_| 1), sum(|request| request.prompt_tokens), sum(|request| request.output_tokens)]
}

fn assert_totals(history: &History, trace: &Trace, tolerance: f64) {
    let (rebuilt, real) = (totals(&history.traffic(None, None).unwrap().trace), totals(trace));
    let is_close = (0..3).all(|index| (rebuilt[index] / real[index] - 1.0).abs() < tolerance);
    assert!(is_close, "{rebuilt:?} for {real:?}");
}

fn chat_on_vllm() -> (Trace, Vec<Series>) {
    let trace = trace(CHAT);
    let series = stored(&trace, &on(EngineType::Vllm, ""), PODS);
    (trace, series)
}

#[test]
fn an_overloaded_fleet_shows_its_limit_and_when_the_requests_really_came() {
    let (trace, mut scenario) = (trace(CHAT), on(EngineType::Vllm, ""));
    scenario.profile.max_sequences = 48;
    let history = read(EngineType::Vllm, &stored(&trace, &scenario, 3)).unwrap();
    let traffic = history.traffic(None, None).unwrap();
    let fit = history.fit(&traffic).unwrap();
    assert_eq!((fit.profile.max_sequences, fit.knows_max_sequences), (48, true));
    let [rebuilt, real] = [&traffic.trace, &trace].map(|it| it.between(550.0, 700.0).len() as f64);
    assert!((rebuilt / real - 1.0).abs() < 0.02, "{rebuilt} for {real}");
}

#[test]
fn a_gap_loses_no_traffic_and_no_replica() {
    let (trace, mut series) = chat_on_vllm();
    series.iter_mut().for_each(|it| it.samples.retain(|(time, _)| !(600.0..1000.0).contains(time)));
    let history = read(EngineType::Vllm, &series).unwrap();
    assert_totals(&history, &trace, 0.01);
    let usage = history.usage(100.0, 1100.0);
    assert_eq!((usage.replica_seconds.round(), usage.starts), (5000.0, 0));
    assert!((2000.0..2200.0).contains(&usage.gap_seconds), "{usage:?}");
}

#[test]
fn a_restart_or_a_zeroed_scrape_is_neither_a_burst_nor_a_lull() {
    let (trace, mut series) = chat_on_vllm();
    for counter in series.iter_mut().filter(|it| it.samples.is_sorted_by_key(|sample| sample.1)) {
        let before = counter.samples[40].1;
        match counter.label("pod") {
            "0" => counter.samples[41..].iter_mut().for_each(|sample| sample.1 -= before),
            "1" => counter.samples[70].1 = 0.0,
            _ => {}
        }
    }
    let history = read(EngineType::Vllm, &series).unwrap();
    assert_eq!(history.restarts, 2);
    assert_totals(&history, &trace, 0.01);
}

#[test]
fn a_pod_counts_from_its_first_scrape_to_its_last() {
    let (_, mut series) = chat_on_vllm();
    for series in series.iter_mut().filter(|it| it.label("pod") == "0") {
        series.samples.retain(|(time, _)| (600.0..=900.0).contains(time));
    }
    let usage = read(EngineType::Vllm, &series).unwrap().usage(100.0, 1100.0);
    assert_eq!((usage.replica_seconds.round(), usage.starts), (4300.0, 1));
    assert_eq!((usage.first_replicas, usage.most_replicas), (4, 5));
}

#[test]
fn pages_that_overlap_give_what_one_page_gives() {
    let (_, series) = chat_on_vllm();
    let mut recorder = Recorder::new(names(EngineType::Vllm), 0.0, 2.0 * SECONDS);
    for from in [0.0, 900.0, 1800.0] {
        let mut page = series.clone();
        for series in &mut page {
            series.samples.retain(|(time, _)| (from..=from + 900.0).contains(time));
        }
        recorder.add(&page).unwrap();
    }
    let [paged, whole] = [recorder.finish(), read(EngineType::Vllm, &series)]
        .map(|history| totals(&history.unwrap().traffic(None, None).unwrap().trace));
    assert_eq!(paged, whole);
}

#[test]
fn ranks_that_repeat_a_series_count_once_and_underscores_are_colons() {
    let trace = trace(CHAT);
    let mut series = stored(&trace, &on(EngineType::Sglang, ""), PODS);
    let is_per_rank = |it: &&Series| it.name().contains("realtime") || it.name().ends_with("reqs");
    let mut copies: Vec<_> = series.iter().filter(is_per_rank).cloned().collect();
    copies.iter_mut().for_each(|it| _ = it.labels.insert("tp_rank".into(), "1".into()));
    series.extend(copies);
    for series in &mut series {
        series.labels.insert("__name__".into(), series.name().replace(':', "_"));
    }
    assert_totals(&read(EngineType::Sglang, &series).unwrap(), &trace, 0.01);
}

#[test]
fn too_little_data_says_what_is_missing() {
    let (_, series) = chat_on_vllm();
    let refusal = |change: &dyn Fn(&mut Series)| {
        let mut series = series.clone();
        series.iter_mut().for_each(change);
        series.retain(|series| !series.samples.is_empty());
        let traffic = read(EngineType::Vllm, &series).and_then(|it| it.traffic(None, None));
        traffic.err().unwrap().to_string()
    };
    assert!(refusal(&|it| it.samples.truncate(1)).contains("no pod was scraped twice"));
    assert!(refusal(&|it| it.samples.truncate(5)).contains("at least 150 s are needed"));
    let idle = |it: &mut Series| it.samples.iter_mut().for_each(|sample| sample.1 = 0.0);
    assert!(refusal(&idle).contains("it has 0 requests"));
    let dropped =
        |it: &mut Series| it.samples.truncate(usize::from(!it.name().contains("success")) << 20);
    assert!(refusal(&dropped).contains("it has no vllm:request_success_total"));
    let mixed = |it: &mut Series| it.samples.iter_mut().step_by(2).for_each(|it| it.1 /= 2.0);
    assert!(refusal(&mixed).contains("as when a Service is scraped"));
}

#[test]
fn one_stream_that_never_varies_gives_no_fit() {
    let request =
        |index| Request { arrival: f64::from(index) * 3.0, prompt_tokens: 10, output_tokens: 400 };
    let trace = Trace::new((0..600).map(request).collect()).unwrap();
    let history = read(EngineType::Vllm, &stored(&trace, &on(EngineType::Vllm, ""), 1)).unwrap();
    let fit = history.fit(&history.traffic(None, None).unwrap());
    assert_eq!(fit.err(), Some(FitError::Undetermined));
}
