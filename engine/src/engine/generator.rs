//! The loop of a text model: schedule, forward, sample, emit.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use weir_compute::{BLOCK_TOKENS, Runner, SampleRow, Sampled};
use weir_metrics::OutputEstimate;

use super::request::{Delivery, Finish, Generation, Request, Token};
use super::sampler::Sampler;
use super::{Backlog, Engine, Failure, Queue, QueueLimits};
use crate::grammar::Mask;
use crate::metrics::{Capacity, Gauges, Metrics, Outcome};
use crate::scheduler::{Budget, Plan, Scheduler, SequenceId};

/// Once launched, a step waits for masks until no request has delivered one for this long. A
/// sequence whose mask is later gets no token, and sits out steps until the mask has come.
const MASK_SILENCE: Duration = Duration::from_millis(10);
const LONGEST_MASK_WAIT: Duration = Duration::from_millis(50);

pub(crate) struct Generator {
    scheduler: Scheduler,
    prefix_caching: bool,
    requests: BTreeMap<u64, Request>,
    /// Sending wakes other threads, which would keep this one from launching the next step. So
    /// on a GPU, events wait here until it has.
    outbox: Vec<Delivery>,
    last_request: u64,
    /// Only first choices count, so that one request cannot prolong a wait again and again.
    latest_mask: Instant,
    estimate: OutputEstimate,
    metrics: Arc<Metrics>,
}

/// What the loop keeps from step to step, so that no memory is freed while the device is idle.
#[derive(Default)]
struct Step {
    plan: Plan,
    /// These three go with the plan's sampled rows.
    draws: Vec<Draw>,
    rows: Vec<SampleRow>,
    sampled: Vec<Sampled>,
}

struct Draw {
    /// Lent by its request for the step.
    sampler: Box<Sampler>,
    lacks_mask: bool,
}

impl Engine<Generator> {
    pub(crate) fn generate(
        mut runner: Box<dyn Runner>,
        capacity: Capacity,
        metrics: Arc<Metrics>,
        limits: QueueLimits,
    ) -> std::io::Result<Arc<Self>> {
        let generator = Generator {
            scheduler: Scheduler::new(Budget {
                step_tokens: capacity.step_tokens,
                sequences: capacity.sequences,
                blocks: capacity.tokens / BLOCK_TOKENS,
                idle_blocks: capacity.idle_tokens.unwrap_or(capacity.tokens) / BLOCK_TOKENS,
                prefix_caching: capacity.prefix_caching,
                attention_share: capacity.attention_share,
            }),
            prefix_caching: capacity.prefix_caching,
            requests: BTreeMap::new(),
            outbox: Vec::new(),
            last_request: 0,
            latest_mask: Instant::now(),
            estimate: OutputEstimate::default(),
            metrics: Arc::clone(&metrics),
        };
        let mut step = Step::default();
        Self::start(generator, metrics, limits, move |engine| {
            engine.step(&mut *runner, &mut step)?;
            if !capacity.launch_returns_early || step.plan.batch.token_ids.is_empty() {
                engine.deliver();
            }
            Ok(())
        })
    }

    /// What a request will add to the queue, if none of its prompts is cached.
    pub(crate) fn backlog(&self, generation: &Generation) -> Backlog {
        let sequences = generation.prompts.len() * generation.n;
        let decode = sequences * self.lock().expected_output(generation);
        Backlog { sequences, prefill: generation.prompt_tokens(), decode }
    }

    fn step(&self, runner: &mut dyn Runner, step: &mut Step) -> Result<(), weir_compute::Error> {
        let began = Instant::now();
        self.lock().begin_step(step, began);
        let batch = &step.plan.batch;
        if batch.token_ids.is_empty() {
            return Ok(());
        }
        runner.launch(batch)?;
        self.deliver();
        step.rows.clear();
        step.rows.extend(step.draws.iter_mut().map(|draw| draw.sampler.next_row()));
        self.collect_masks(step);
        let batch = &step.plan.batch;
        runner.finish(batch, &step.rows, &mut step.sampled)?;

        let (sequences, tokens, took) =
            (batch.sequences.len(), batch.token_ids.len(), began.elapsed());
        self.metrics.step(sequences, tokens, step.plan.context_tokens, took);
        self.lock().end_step(step, took);
        Ok(())
    }

    fn deliver(&self) {
        let outbox = std::mem::take(&mut self.lock().outbox);
        outbox.into_iter().for_each(Delivery::send);
    }

    fn collect_masks(&self, Step { plan, draws, rows, .. }: &mut Step) {
        let began = Instant::now();
        for ((&id, draw), row) in plan.sampled.iter().zip(draws).zip(rows) {
            if !draw.lacks_mask {
                continue;
            }
            let mut queue = self.lock();
            while let Some(request) = queue.running(id) {
                row.mask = request.mask(id.choice).take();
                let deadline =
                    (began.max(queue.latest_mask) + MASK_SILENCE).min(began + LONGEST_MASK_WAIT);
                let wait = deadline.saturating_duration_since(Instant::now());
                if row.mask.is_some() || wait.is_zero() {
                    break;
                }
                queue = self
                    .changed
                    .wait_timeout(queue, wait)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
            }
            draw.lacks_mask = row.mask.is_none();
        }
    }
}

impl Generator {
    pub(super) fn add(
        &mut self,
        generation: Generation,
        first_mask: Option<Mask>,
        events: UnboundedSender<Result<Token, Failure>>,
    ) -> u64 {
        self.last_request += 1;
        let (request, n) = (self.last_request, generation.n);
        let expected = self.expected_output(&generation);
        for (index, prompt) in generation.prompts.iter().enumerate() {
            let ids = (index * n..(index + 1) * n).map(|choice| SequenceId { request, choice });
            self.scheduler.add(ids, prompt, expected);
        }
        self.requests.insert(request, Request::new(generation, first_mask, events, &self.metrics));
        request
    }

    fn expected_output(&self, generation: &Generation) -> usize {
        self.estimate.expected(generation.max_tokens, generation.ignore_eos)
    }

    pub(super) fn set_mask(&mut self, id: SequenceId, mask: Mask) {
        if let Some(request) = self.running(id) {
            *request.mask(id.choice) = Some(mask);
            self.scheduler.resume(id);
            if id.choice == 0 {
                self.latest_mask = Instant::now();
            }
        }
    }

    /// None once the choice has been aborted or has met a stop string, which may be during a step.
    fn running(&mut self, id: SequenceId) -> Option<&mut Request> {
        self.requests.get_mut(&id.request).filter(|request| request.is_running(id.choice))
    }

    fn begin_step(&mut self, Step { plan, draws, .. }: &mut Step, now: Instant) {
        let Self { scheduler, requests, metrics, prefix_caching, .. } = self;
        scheduler.plan(plan);
        metrics.preemptions.inc_by(plan.preempted.len() as f64);
        for &(id, cached) in &plan.admitted {
            owner(requests, id).start(id.choice, prefix_caching.then_some(cached), now, metrics);
        }
        for chunk in &plan.prefills {
            owner(requests, chunk.id).prefill(chunk, metrics);
        }
        draws.extend(plan.sampled.iter().map(|&id| {
            let request = owner(requests, id);
            Draw { sampler: request.lend_sampler(id.choice), lacks_mask: request.has_grammar }
        }));
    }

    fn end_step(&mut self, Step { plan, draws, sampled, .. }: &mut Step, took: Duration) {
        let (now, metrics) = (Instant::now(), Arc::clone(&self.metrics));
        self.scheduler.end_step(plan, took);
        for chunk in &plan.prefills {
            if let Some(request) = self.running(chunk.id) {
                request.record.charge_prefill(
                    chunk.positions.len(),
                    plan.batch.token_ids.len(),
                    took,
                );
            }
        }
        for ((&id, draw), sampled) in
            plan.sampled.iter().zip(draws.drain(..)).zip(sampled.drain(..))
        {
            let Some(request) = self.running(id) else { continue };
            request.return_sampler(id.choice, draw.sampler);
            if sampled.corrupted {
                self.fail(id.request, Failure::Corrupted);
            } else if draw.lacks_mask {
                let has_come = request.mask(id.choice).is_some();
                self.scheduler.pause(id);
                if has_come {
                    self.scheduler.resume(id);
                }
            } else {
                let token = request.advance(id.choice, sampled, now, &metrics);
                self.emit(id, token);
            }
        }
    }

    fn emit(&mut self, id: SequenceId, token: Token) {
        let ended = match token.finish {
            Some(Finish::Length) => self.finish_choice(id, Outcome::Length),
            Some(Finish::StopToken | Finish::Complete) => self.finish_choice(id, Outcome::Stop),
            None => {
                self.scheduler.append(id, token.id);
                None
            }
        };
        if let Some(request) = ended.as_ref().or_else(|| self.requests.get(&id.request)) {
            self.outbox.push(request.address(Ok(token)));
        }
    }

    /// Ends a choice that has run its course, and returns the request if that was its last.
    pub(super) fn finish_choice(&mut self, id: SequenceId, outcome: Outcome) -> Option<Request> {
        let request = self.running(id)?;
        let (generated, was_last) = (request.finish_choice(id.choice), request.is_finished());
        self.estimate.record(generated);
        self.scheduler.remove(id);
        if was_last { self.end(id.request, outcome) } else { None }
    }

    fn fail(&mut self, request: u64, failure: Failure) {
        if failure == Failure::Corrupted {
            self.metrics.corrupted_requests.inc();
            self.scheduler.clear_cache();
        }
        if let Some(request) = self.end(request, Outcome::Error) {
            self.outbox.push(request.address(Err(failure)));
        }
    }

    /// Every request leaves through here, so each is counted exactly once.
    pub(super) fn end(&mut self, request: u64, outcome: Outcome) -> Option<Request> {
        let ended = self.requests.remove(&request)?;
        ended.choices().for_each(|choice| self.scheduler.remove(SequenceId { request, choice }));
        ended.count_end(outcome, Instant::now(), &self.metrics);
        Some(ended)
    }
}

fn owner(requests: &mut BTreeMap<u64, Request>, id: SequenceId) -> &mut Request {
    requests.get_mut(&id.request).expect("a request's sequences leave the scheduler with it")
}

impl Queue for Generator {
    fn gauges(&self) -> Gauges {
        self.scheduler.gauges()
    }

    fn ahead(&self) -> (usize, usize) {
        self.scheduler.ahead()
    }

    fn has_work(&self) -> bool {
        self.scheduler.has_work() || !self.outbox.is_empty()
    }

    fn fail_all(&mut self, failure: &Failure) {
        self.scheduler.end_step(&Plan::default(), Duration::ZERO);
        while let Some(&request) = self.requests.keys().next() {
            self.fail(request, failure.clone());
        }
        self.outbox.drain(..).for_each(Delivery::send);
    }
}
