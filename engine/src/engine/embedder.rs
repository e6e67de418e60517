//! The loop of an embedding model: whole inputs, batched by a token budget. A request that fills
//! a step and has inputs left goes to the back of the queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Arrival, Engine, Failure, Queue, QueueLimits};
use crate::metrics::{Capacity, Gauges, Metrics, Outcome, RequestRecord};

type Vectors = Vec<Vec<f32>>;

struct Request {
    waiting: VecDeque<Vec<u32>>,
    running: usize,
    vectors: Vectors,
    record: RequestRecord,
    reply: oneshot::Sender<Result<Vectors, Failure>>,
}

pub(crate) struct Embedder {
    capacity: Capacity,
    requests: BTreeMap<u64, Request>,
    /// Those with inputs waiting, in their order of service. One that has ended is skipped.
    turns: VecDeque<u64>,
    last_request: u64,
    gauges: Gauges,
    metrics: Arc<Metrics>,
}

impl Engine<Embedder> {
    pub(crate) fn embed(
        model: impl Fn(&[&[u32]]) -> Result<Vectors, weir_compute::Error> + Send + 'static,
        capacity: Capacity,
        metrics: Arc<Metrics>,
        limits: QueueLimits,
    ) -> std::io::Result<Arc<Self>> {
        let embedder = Embedder {
            capacity,
            requests: BTreeMap::new(),
            turns: VecDeque::new(),
            last_request: 0,
            gauges: Gauges::default(),
            metrics: Arc::clone(&metrics),
        };
        Self::start(embedder, metrics, limits, move |engine| {
            let began = Instant::now();
            let batch = engine.lock().begin_step(began);
            if batch.is_empty() {
                return Ok(());
            }
            let inputs: Vec<_> = batch.iter().map(|(_, input)| input.as_slice()).collect();
            let vectors = model(&inputs)?;
            let tokens = inputs.iter().map(|input| input.len()).sum();
            let took = began.elapsed();
            engine.metrics.step(inputs.len(), tokens, 0, took);
            engine.lock().end_step(&batch, vectors, took);
            Ok(())
        })
    }

    /// One vector for each input, of which there is at least one, and each fits a step.
    /// Dropping the future aborts the request.
    pub(crate) async fn submit(
        &self,
        inputs: Vec<Vec<u32>>,
        arrived: Instant,
        arrival: Arrival,
    ) -> Result<Vectors, Failure> {
        struct Ticket<'a>(&'a Engine<Embedder>, u64);
        impl Drop for Ticket<'_> {
            fn drop(&mut self) {
                self.0.lock().end(self.1, Outcome::Abort);
            }
        }
        let (reply, vectors) = oneshot::channel();
        let request = self.admit(arrival, |queue| queue.add(inputs, arrived, reply))?;
        let _ticket = Ticket(self, request);
        vectors.await.unwrap_or_else(|_| Err(Failure::Engine("it lost a request".into())))
    }
}

impl Embedder {
    fn add(
        &mut self,
        inputs: Vec<Vec<u32>>,
        arrived: Instant,
        reply: oneshot::Sender<Result<Vectors, Failure>>,
    ) -> u64 {
        let tokens = inputs.iter().map(Vec::len).sum();
        inputs.iter().for_each(|input| self.metrics.input_length.observe(input.len() as f64));
        self.gauges.waiting += inputs.len();
        self.gauges.prefill_in_queue += tokens;
        self.last_request += 1;
        let record = RequestRecord::new(arrived, tokens);
        let request =
            Request { waiting: inputs.into(), running: 0, vectors: Vec::new(), record, reply };
        self.requests.insert(self.last_request, request);
        self.turns.push_back(self.last_request);
        self.last_request
    }

    fn begin_step(&mut self, now: Instant) -> Vec<(u64, Vec<u32>)> {
        let (mut batch, mut tokens) = (Vec::new(), 0);
        while let Some(id) = self.turns.pop_front() {
            let Some(request) = self.requests.get_mut(&id) else { continue };
            while batch.len() < self.capacity.sequences
                && let Some(input) = request
                    .waiting
                    .pop_front_if(|input| tokens + input.len() <= self.capacity.step_tokens)
            {
                tokens += input.len();
                request.running += 1;
                request.record.first_step.get_or_insert(now);
                batch.push((id, input));
            }
            if !request.waiting.is_empty() {
                if request.running > 0 {
                    self.turns.push_back(id);
                } else {
                    self.turns.push_front(id);
                }
                break;
            }
        }
        self.gauges.waiting -= batch.len();
        self.gauges.running = batch.len();
        self.gauges.prefill_in_queue -= tokens;
        self.gauges.tokens_in_batch = tokens;
        self.metrics.prompt_tokens.inc_by(tokens as f64);
        batch
    }

    fn end_step(&mut self, batch: &[(u64, Vec<u32>)], vectors: Vectors, took: Duration) {
        let tokens = batch.iter().map(|(_, input)| input.len()).sum();
        for (&(id, ref input), vector) in batch.iter().zip(vectors) {
            let Some(request) = self.requests.get_mut(&id) else { continue };
            request.record.charge_prefill(input.len(), tokens, took);
            if !vector.iter().all(|value| value.is_finite()) {
                self.metrics.corrupted_requests.inc();
                self.fail(id, Failure::Corrupted);
                continue;
            }
            request.vectors.push(vector);
            request.running -= 1;
            self.gauges.running -= 1;
            if request.running + request.waiting.len() == 0
                && let Some(done) = self.end(id, Outcome::Stop)
            {
                self.metrics.first_token(&done.record, Instant::now());
                let _ = done.reply.send(Ok(done.vectors));
            }
        }
    }

    fn fail(&mut self, id: u64, failure: Failure) {
        if let Some(request) = self.end(id, Outcome::Error) {
            let _ = request.reply.send(Err(failure));
        }
    }

    fn end(&mut self, id: u64, outcome: Outcome) -> Option<Request> {
        let request = self.requests.remove(&id)?;
        self.gauges.running -= request.running;
        self.gauges.waiting -= request.waiting.len();
        self.gauges.prefill_in_queue -= request.waiting.iter().map(Vec::len).sum::<usize>();
        if self.requests.is_empty() {
            self.turns.clear();
            self.gauges.tokens_in_batch = 0;
        }
        self.metrics.finish(&request.record, outcome, Instant::now());
        Some(request)
    }
}

impl Queue for Embedder {
    fn gauges(&self) -> Gauges {
        self.gauges
    }

    fn fail_all(&mut self, failure: &Failure) {
        while let Some(&id) = self.requests.keys().next() {
            self.fail(id, failure.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    /// An engine with a budget of 10 tokens, whose fake model reports each batch and then waits
    /// to be let go. An input's vector is its first token, and token 0 gives a NaN.
    fn gated() -> (Arc<Engine<Embedder>>, mpsc::Receiver<Vec<usize>>, mpsc::Sender<()>) {
        let ((report, batches), (release, released)) = (mpsc::channel(), mpsc::channel());
        let model = move |inputs: &[&[u32]]| {
            let _ = report.send(inputs.iter().map(|input| input.len()).collect());
            let _ = released.recv();
            let vector = |first| vec![if first == 0 { f32::NAN } else { first as f32 }];
            Ok(inputs.iter().map(|input| vector(input[0])).collect())
        };
        let capacity =
            Capacity { step_tokens: 10, sequences: 8, context: 10, ..Capacity::default() };
        let limits = QueueLimits { sequences: 100, tokens: 100 };
        let metrics = Arc::new(Metrics::new("m", capacity));
        (Engine::embed(model, capacity, metrics, limits).unwrap(), batches, release)
    }

    #[tokio::test]
    async fn requests_share_steps_and_one_that_leaves_or_is_corrupted_harms_no_other() {
        let (engine, batches, release) = gated();
        let submit = |inputs| {
            let mut request = Box::pin(engine.submit(
                inputs,
                Instant::now(),
                engine.arrive(Default::default(), None).unwrap(),
            ));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let first = submit(vec![vec![1; 4], vec![2; 4], vec![3; 4]]);
        assert_eq!(batches.recv().unwrap(), [4, 4]);
        let leaves = submit(vec![vec![4; 9]]);
        let corrupted = submit(vec![vec![0; 2], vec![0; 3]]);
        let queued = Gauges { running: 2, waiting: 4, tokens_in_batch: 8, ..Gauges::default() };
        assert_eq!(engine.gauges(), Gauges { prefill_in_queue: 18, ..queued });
        drop(leaves);
        assert_eq!(engine.gauges(), Gauges { prefill_in_queue: 9, waiting: 3, ..queued });

        drop(release);
        assert_eq!(batches.recv().unwrap(), [4, 2, 3]);
        assert_eq!(first.await.unwrap(), [[1.0], [2.0], [3.0]]);
        assert_eq!(corrupted.await, Err(Failure::Corrupted));
        assert_eq!(engine.metrics.corrupted_requests.get(), 1.0);
        assert_eq!(engine.gauges(), Gauges::default());
    }

    #[tokio::test]
    async fn a_short_request_waits_one_step_behind_a_long_one() {
        let (engine, batches, release) = gated();
        let submit = |inputs| {
            let arrival = engine.arrive(Default::default(), None).unwrap();
            let mut request = Box::pin(engine.submit(inputs, Instant::now(), arrival));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let _long = submit(vec![vec![1; 9]; 9]);
        assert_eq!(batches.recv().unwrap(), [9]);
        let _short = submit(vec![vec![2; 3]]);
        drop(release);
        assert_eq!(Vec::from_iter(batches.iter().take(3)), [[9], [3], [9]]);
    }
}
