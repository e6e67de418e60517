//! The server over a fake model, for what a real one cannot do on cue: hold a step, fail, hang,
//! or say given words.

#[path = "../../../tests/server/client.rs"]
mod client;
mod faults;
mod queue;
mod words;

use std::sync::mpsc;
use std::time::Duration;

use clap::Parser;
use weir_compute::{Batch, Error, Runner, SampleRow, Sampled};

use self::client::*;
use super::*;
use crate::args::Cli;
use crate::engine::{QueueLimits, watch_for_hang};
use crate::metrics::Capacity;
use crate::model::{Setup, TextModel};
use crate::text::Vocabulary;

/// Tokens below it are bytes.
const EOS: u32 = 256;

/// Gives every row of a step the same token.
struct FakeModel<F>(F);

impl<F: FnMut() -> Result<u32, Error> + Send> Runner for FakeModel<F> {
    fn kv_blocks(&self) -> usize {
        unreachable!("the tests give the capacity")
    }

    fn step(&mut self, _: &Batch, rows: &[SampleRow], out: &mut Vec<Sampled>) -> Result<(), Error> {
        *out = vec![Sampled { token: self.0()?, ..Sampled::default() }; rows.len()];
        Ok(())
    }

    fn logits(&mut self, _: &Batch) -> Result<Vec<f32>, Error> {
        unreachable!("the engine only samples")
    }
}

struct Fixture {
    capacity: Capacity,
    queue: QueueLimits,
    intake: Intake,
    step_timeout: Duration,
    template: &'static str,
}

impl Default for Fixture {
    fn default() -> Self {
        Self {
            capacity: Capacity {
                tokens: 1024,
                step_tokens: 32,
                sequences: 1,
                context: 1024,
                prefix_caching: true,
                // As on a GPU. The tests of the whole program cover a CPU.
                launch_returns_early: true,
                ..Capacity::default()
            },
            queue: QueueLimits { sequences: 100, tokens: 10_000 },
            intake: Intake::new(1),
            step_timeout: DEADLINE,
            template: "{{ messages[0].content }}",
        }
    }
}

impl Fixture {
    async fn serve(self, step: impl FnMut() -> Result<u32, Error> + Send + 'static) -> Client {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("chat_template.jinja"), self.template).unwrap();
        let args = Cli::parse_from(["weir-engine", "fake"]).serve.load;
        let setup =
            Setup { folder: folder.path().into(), name: "fake".into(), args, queue: self.queue };
        let (runner, vocabulary) = (Box::new(FakeModel(step)), Vocabulary::of_bytes(257).unwrap());
        let model = TextModel::start(&setup, runner, self.capacity, vocabulary, vec![EOS]).unwrap();
        let model = Model::Text(Arc::new(model));
        tokio::spawn(watch_for_hang(model.engine(), self.step_timeout));
        let router = router(Server {
            model,
            names: vec![setup.name],
            api_keys: Vec::new(),
            intake: self.intake,
            started: jiff::Timestamp::now(),
        });
        let listener = weir_service::bind("127.0.0.1", 0).await.unwrap();
        let client = Client::new(listener.local_addr().unwrap().to_string());
        tokio::spawn(weir_service::serve(listener, router, Default::default(), Default::default()));
        client
    }

    /// Each step lasts until it is sent its result, or until the sender is dropped.
    async fn gated(self) -> (Client, mpsc::Sender<Result<u32, Error>>) {
        let (steps, results) = mpsc::channel();
        (self.serve(move || results.recv().unwrap_or(Ok(u32::from(b'x')))).await, steps)
    }

    /// The model says `text`, a byte a step, and then ends.
    async fn saying(self, text: &'static str) -> Client {
        let mut tokens = text.bytes().map(u32::from).chain([EOS]).cycle();
        self.serve(move || Ok(tokens.next().unwrap())).await
    }
}

/// A request whose prompt is `tokens` times the same byte.
fn completion(byte: u8, tokens: usize, max_tokens: usize) -> Value {
    json!({"prompt": vec![byte; tokens], "max_tokens": max_tokens})
}
