//! Each dialect, through the sidecar's contract check and adapter.

use clap::Parser;
use weir_check::check_contract;
use weir_engines::{Adapter, AssumedLengths, Engine};
use weir_metrics::Reading;
use weir_metrics::exposition::Exposition;

use super::*;
use crate::replica::{Replica, Work};

const DIALECTS: [Engine; 3] = [Engine::Weir, Engine::Vllm, Engine::Sglang];
const TICK: Duration = Duration::from_millis(1);

/// A replica on a simulated clock, scraped each second.
struct Run {
    engine: Engine,
    profile: Profile,
    replica: Replica,
    adapter: Adapter,
    now: Duration,
    step: Option<(Step, Duration)>,
    reading: Reading,
    true_busy: Duration,
}

impl Run {
    fn new(engine: Engine, flags: &[&str]) -> Self {
        let profile = Profile::parse_from([&["fake", "--dialect", engine.name()], flags].concat());
        Self {
            engine,
            profile,
            replica: Replica::new("m", profile, Duration::ZERO),
            adapter: Adapter::new(engine, AssumedLengths::default()),
            now: Duration::ZERO,
            step: None,
            reading: Reading::default(),
            true_busy: Duration::ZERO,
        }
    }

    fn submit(&mut self, prompt_tokens: usize, max_tokens: usize) -> u64 {
        self.replica.submit(Work { prompt_tokens, max_tokens, ignore_eos: true }, self.now).0
    }

    fn advance(&mut self, milliseconds: u32) -> Reading {
        for _ in 0..milliseconds {
            if self.now.subsec_millis() == 0 {
                let text = self.replica.scrape(self.now);
                let scrape = Exposition::parse(&text).unwrap();
                assert_eq!(check_contract("fake", &scrape, self.engine), []);
                self.reading = self.adapter.read(&scrape, self.now.as_secs_f64());
            }
            if self.step.is_none() {
                let step = self.replica.begin_step();
                let end = self.now + self.profile.duration_of(&step);
                self.step = (step.tokens() > 0).then_some((step, end));
            }
            self.true_busy += TICK * u32::from(self.step.is_some());
            self.now += TICK;
            if let Some((step, _)) = self.step.take_if(|(_, end)| *end <= self.now) {
                self.replica.end_step(&step, self.now);
            }
        }
        self.reading
    }
}

/// Steps of whole milliseconds: 10, and one more for each 100 prompt tokens.
const PACE: [&str; 4] =
    ["--step-ms=10", "--prefill-token-us=10", "--decode-sequence-us=0", "--context-token-us=0"];

#[test]
fn a_long_answer_counts_while_it_is_made() {
    for engine in DIALECTS {
        let mut run = Run::new(engine, &PACE);
        run.submit(1000, 2000);
        let (before, after) = (run.advance(2500), run.advance(3000));
        let (old, new) = (before.cost.unwrap(), after.cost.unwrap());
        let generated = after.served.generated_tokens - before.served.generated_tokens;
        assert_eq!((after.served.prompt_tokens, generated), (1000.0, 300.0), "{engine}");
        assert_eq!((new.steps - old.steps, after.requests_running), (300.0, 1.0), "{engine}");
        assert!((new.busy_seconds - old.busy_seconds - 3.0).abs() < 0.01, "{engine}");
        // The answer grew from 200 to 500 tokens meanwhile.
        let context = (new.context_tokens - old.context_tokens) / generated;
        assert!((context / 1350.0 - 1.0).abs() < 0.03, "{engine}: {context}");
    }
}

#[test]
fn short_requests_give_the_true_busy_time_alone_and_overlapping() {
    for (engine, gaps) in DIALECTS.into_iter().flat_map(|e| [(e, [730, 910]), (e, [90, 610])]) {
        let mut run = Run::new(engine, &PACE);
        for gap in gaps.repeat(20) {
            run.submit(3000, 20);
            run.advance(gap);
        }
        let reading = run.advance(3000);
        let busy = reading.cost.unwrap().busy_seconds / run.true_busy.as_secs_f64();
        assert!((busy - 1.0).abs() < 0.1, "{engine}, {gaps:?}: {busy} of the truth");
        let served = reading.served;
        assert_eq!((served.prompt_tokens, served.requests_finished), (120_000.0, Some(40.0)));
        assert!(reading.is_idle(), "{engine}");
    }
}

#[test]
fn a_queue_is_priced_at_real_lengths_and_its_cancellation_counts_as_aborts() {
    for engine in DIALECTS {
        let mut run = Run::new(engine, &[&PACE[..], &["--max-num-seqs=2"]].concat());
        let ids: Vec<_> = (0..12).map(|_| run.submit(500, 150)).collect();
        let queue = run.advance(2500);
        assert_eq!((queue.prefill_tokens_in_queue, queue.decode_tokens_in_queue), (4000.0, 1200.0));
        assert_eq!(queue.token_capacity, Some(450_000.0));

        ids.into_iter().for_each(|id| run.replica.abort(id));
        let served = run.advance(1000).served;
        assert_eq!((served.requests_finished, served.requests_aborted), (Some(12.0), Some(10.0)));
    }
}
