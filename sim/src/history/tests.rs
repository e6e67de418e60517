//! Histories of simulated replicas.

mod cost;
mod counting;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_engines::{Engine as EngineType, Scrape};

use super::*;
use crate::engine::{Engine, Job, Listener};
use crate::exporter::{Exporter, scheduling};
use crate::{Profile, Request, Scenario, Trace};

const SECONDS: f64 = 1800.0;
const SCRAPE_SECONDS: f64 = 15.0;
const PODS: usize = 5;
const SHARED_BLOCKS: [u64; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

/// Mean sizes, and the requests a second of about one replica.
#[derive(Clone, Copy, Debug)]
struct Mix {
    shared_prompt: u32,
    prompt: f64,
    output: f64,
    rate: f64,
}

const CHAT: Mix = Mix { shared_prompt: 0, prompt: 1200.0, output: 200.0, rate: 20.0 };
const DOCUMENTS: Mix = Mix { prompt: 12_000.0, output: 300.0, rate: 1.8, ..CHAT };
const REASONING: Mix = Mix { prompt: 800.0, output: 1500.0, rate: 3.5, ..CHAT };
const AGENTS: Mix = Mix { shared_prompt: 4096, prompt: 600.0, rate: 12.0, ..CHAT };

/// Between one and three replicas' worth.
fn trace(mix: Mix) -> Trace {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut draw = |mean: f64| -mean * (1.0 - rng.random::<f64>()).ln();
    let (mut arrival, mut requests) = (0.0, Vec::new());
    while arrival < SECONDS {
        let prompt_tokens = mix.shared_prompt + draw(mix.prompt) as u32;
        let request = Request { arrival, prompt_tokens, output_tokens: draw(mix.output) as u32 };
        requests.push((request, SHARED_BLOCKS[..mix.shared_prompt as usize / 512].to_vec()));
        arrival += draw(1.0 / (mix.rate * (2.0 - (arrival / 200.0).cos())));
    }
    Trace::with_prefixes(requests).unwrap()
}

struct Nobody;

impl Listener for Nobody {
    fn first_token(&mut self, _: &Job, _: f64) {}
    fn finished(&mut self, _: &Job, _: f64) {}
}

fn names(engine: EngineType) -> &'static Names {
    Names::ALL.iter().find(|names| names.engine == engine).unwrap()
}

/// What Prometheus would hold of `pods` replicas that take the requests in turn.
fn stored(trace: &Trace, scenario: &Scenario, pods: usize) -> Vec<Series> {
    (0..pods).flat_map(|pod| stored_of_pod(trace, scenario, pod, pods)).collect()
}

fn stored_of_pod(trace: &Trace, scenario: &Scenario, pod: usize, pods: usize) -> Vec<Series> {
    let mut engine = Engine::new(scenario.profile, scheduling(scenario), pod as u64);
    let mut exporter = Exporter::new(scenario);
    let mut requests = trace.requests().iter().enumerate().skip(pod).step_by(pods).peekable();
    let mut series = std::collections::BTreeMap::<_, Vec<_>>::new();
    let (mut alarm, mut scrape_at) = (f64::INFINITY, pod as f64 * 2.7);
    while scrape_at < SECONDS + 60.0 {
        if let Some((index, &request)) = requests.next_if(|it| it.1.arrival < alarm.min(scrape_at))
        {
            let (request, prefix) = (scenario.served(request), trace.prefix(index));
            let sender = trace.sender(index);
            let job = Job { index, request, sender, prefix, expected_output: 0, ticket: None };
            alarm = engine.submit(job, request.arrival);
        } else if alarm < scrape_at {
            let now = alarm;
            engine.complete(now, &mut Nobody);
            exporter.steps_ended(&engine, now);
            alarm = engine.begin(now);
            exporter.steps_began(&engine, now);
        } else {
            let scrape = exporter.scrape(&engine, scrape_at);
            for name in names(scenario.engine).read_by_adapter() {
                let by_mode = |mode| (mode, scrape.total_where(name, "mode", mode));
                let modes = ["prefill_compute", "prefill_cache", "decode"].map(by_mode);
                for (mode, value) in [("", scrape.total(name))].into_iter().chain(modes) {
                    let samples = series.entry((name, mode)).or_default();
                    samples.extend(value.map(|value| (scrape_at, value)));
                    samples.dedup();
                }
            }
            scrape_at += SCRAPE_SECONDS;
        }
    }
    let [pod, kv_tokens] = [pod as u64, scenario.profile.kv_cache_tokens].map(|it| it.to_string());
    let labelled = |((name, mode), samples): ((&str, &str), _)| {
        let labels = [
            ("__name__", name),
            ("mode", mode),
            ("pod", &pod),
            ("kv_cache_size_tokens", &kv_tokens),
        ];
        Series { labels: labels.map(|(a, b)| (a.to_owned(), b.to_owned())).into(), samples }
    };
    series.into_iter().filter(|(_, samples)| !samples.is_empty()).map(labelled).collect()
}

fn read(engine: EngineType, series: &[Series]) -> Result<History, HistoryError> {
    let mut recorder = Recorder::new(names(engine), 0.0, 2.0 * SECONDS);
    recorder.add(series)?;
    recorder.finish()
}

fn on(engine: EngineType, profile: &str) -> Scenario {
    let profile = if profile.is_empty() { Profile::default() } else { profile.parse().unwrap() };
    Scenario { engine, profile, initial_replicas: PODS as u32, ..Scenario::default() }
}
