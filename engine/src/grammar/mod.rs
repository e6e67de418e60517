//! Holds an answer to a JSON schema or a tool call, with llguidance.
//!
//! A few kilobytes of schema can cost llguidance minutes and gigabytes, in calls that nothing can
//! interrupt. So each grammar lives in a process of its own, which ends at its limits or when its
//! socket closes. This is the engine's side; [`worker`] is the other.

mod constraint;
mod protocol;
pub(crate) mod worker;

use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sendfd::SendWithFd;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub(crate) use self::constraint::{Constraint, GrammarSource};
use self::protocol::{Advance, Compile, Limits, Reply, Setup, frame};
use crate::text::Vocabulary;

/// Every schema is tried within these limits first, so costly ones never keep it waiting long.
const QUICK: Limits = Limits { processor_time: Duration::from_millis(250), mebibytes: 24 };
const QUICK_AT_ONCE: usize = 4;
/// One that needs more is compiled again, one at a time.
const COSTLY: Limits = Limits { processor_time: Duration::from_secs(5), mebibytes: 128 };
/// Those that wait keep their bodies, and these are half of what all bodies may take.
const MOST_COSTLY: usize = 8;
/// For each token of the answer. Many masks are computed at once, so a grammar may only double,
/// and grow by this much more, before it is charged.
const MASK: Limits = Limits { processor_time: Duration::from_secs(1), mebibytes: 8 };
/// For a worker that is stopped or starved, and so never reaches its limit of processor time.
const SILENCE: Duration = Duration::from_secs(60);

/// What any grammar may keep, and what all together may keep beyond that.
const OWN_MEBIBYTES: usize = 4;
const SHARED_MEBIBYTES: usize = 256;
/// Of that, what new grammars leave for answers that have begun.
const RESERVED_MEBIBYTES: usize = 64;
/// Workers beyond one for each slot, so that requests are ready when slots come free.
const SPARE_WORKERS: usize = 16;

/// The tokens allowed next, as in [`weir_compute::SampleRow::mask`].
pub(crate) type Mask = Vec<u32>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum GrammarError {
    #[error("cannot be enforced: {0}; simplify it")]
    Unsupported(String),
    #[error("needs more than {0}; simplify it")]
    OverLimit(Limits),
    #[error("needs room that other large schemas are using; simplify it, or retry later")]
    Busy,
    #[error("could not be given a worker process: {0}")]
    NoWorker(String),
}

pub(crate) struct Grammars {
    starter: Arc<Starter>,
    workers: Arc<Semaphore>,
    quick: Semaphore,
    costly: Semaphore,
    costly_waiting: Semaphore,
    shared_memory: Arc<Semaphore>,
}

/// One request's worker. Dropping it ends the process.
pub(crate) struct Grammar {
    socket: BufReader<tokio::net::UnixStream>,
    shared_memory: OwnedSemaphorePermit,
    _worker: OwnedSemaphorePermit,
}

impl Grammars {
    pub(crate) fn new(
        vocabulary: Arc<Vocabulary>,
        eos_tokens: Vec<u32>,
        slots: usize,
    ) -> io::Result<Self> {
        let (program, fork_server) = (std::env::current_exe()?, Mutex::default());
        Ok(Self {
            starter: Arc::new(Starter { program, vocabulary, eos_tokens, fork_server }),
            workers: Arc::new(Semaphore::new(slots + SPARE_WORKERS)),
            quick: Semaphore::new(QUICK_AT_ONCE),
            costly: Semaphore::new(1),
            costly_waiting: Semaphore::new(MOST_COSTLY),
            shared_memory: Arc::new(Semaphore::new(SHARED_MEBIBYTES)),
        })
    }

    /// The grammar, and the mask of each choice's first token.
    pub(crate) async fn compile(
        &self,
        grammar: &GrammarSource,
    ) -> Result<(Grammar, Mask), GrammarError> {
        if self.starter.eos_tokens.is_empty() {
            let cause = "the model names no end-of-sequence token";
            return Err(GrammarError::Unsupported(cause.into()));
        }
        let quick = {
            let worker = self.worker().await;
            let _turn = self.quick.acquire().await;
            self.compile_within(QUICK, grammar, worker).await
        };
        let Err(GrammarError::OverLimit(_)) = quick else { return quick };
        let _place = self.costly_waiting.try_acquire().map_err(|_| GrammarError::Busy)?;
        let _turn = self.costly.acquire().await;
        self.compile_within(COSTLY, grammar, self.worker().await).await
    }

    async fn worker(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.workers).acquire_owned().await.expect("the semaphore is never closed")
    }

    async fn compile_within(
        &self,
        limits: Limits,
        grammar: &GrammarSource,
        worker: OwnedSemaphorePermit,
    ) -> Result<(Grammar, Mask), GrammarError> {
        let socket = self.connect().await.map_err(|why| GrammarError::NoWorker(why.to_string()))?;
        let shared_memory = Arc::clone(&self.shared_memory).try_acquire_many_owned(0);
        let mut compiled = Grammar {
            socket: BufReader::new(socket),
            shared_memory: shared_memory.expect("the semaphore is never closed"),
            _worker: worker,
        };
        let mask =
            compiled.call(&frame(&Compile { grammar: grammar.clone(), limits }), limits).await?;
        let is_large = compiled.shared_memory.num_permits() > 0;
        if is_large && self.shared_memory.available_permits() < RESERVED_MEBIBYTES {
            return Err(GrammarError::Busy);
        }
        Ok((compiled, mask.unwrap_or_default()))
    }

    async fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        let starter = Arc::clone(&self.starter);
        let socket = tokio::task::spawn_blocking(move || starter.start_worker()).await??;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        timeout(SILENCE, protocol::read_greeting(&mut socket)).await??;
        Ok(socket)
    }
}

impl Grammar {
    /// Takes a choice's token, and returns the mask of its next; none if the answer is complete.
    pub(crate) async fn advance(
        &mut self,
        choice: usize,
        token: u32,
    ) -> Result<Option<Mask>, GrammarError> {
        self.call(&Advance { choice: choice as u32, token }.encode(), MASK).await
    }

    async fn call(&mut self, request: &[u8], limits: Limits) -> Result<Option<Mask>, GrammarError> {
        let exchange = async {
            self.socket.write_all(request).await?;
            Reply::read(&mut self.socket).await
        };
        let reply = timeout(SILENCE, exchange).await.ok().and_then(Result::ok);
        let (reply, mebibytes) = reply.ok_or(GrammarError::OverLimit(limits))?;
        let mask = match reply {
            Reply::Mask(mask) => Some(mask),
            Reply::Complete => None,
            Reply::Refusal(cause) => return Err(GrammarError::Unsupported(cause)),
        };
        let growth = mebibytes.saturating_sub(OWN_MEBIBYTES + self.shared_memory.num_permits());
        let more = Arc::clone(self.shared_memory.semaphore()).try_acquire_many_owned(growth as u32);
        self.shared_memory.merge(more.map_err(|_| GrammarError::Busy)?);
        Ok(mask)
    }
}

/// Workers are forked from a process that has indexed the vocabulary, since the engine itself
/// has threads and cannot fork.
struct Starter {
    program: PathBuf,
    vocabulary: Arc<Vocabulary>,
    eos_tokens: Vec<u32>,
    /// Started on first use, and again if it has gone.
    fork_server: Mutex<Option<(Child, UnixStream)>>,
}

impl Starter {
    fn start_worker(&self) -> io::Result<UnixStream> {
        let mut server = self.fork_server.lock().unwrap_or_else(PoisonError::into_inner);
        server.take_if(|(process, _)| !matches!(process.try_wait(), Ok(None)));
        let (_, control) = match &mut *server {
            Some(running) => running,
            None => server.insert(self.start_fork_server()?),
        };
        let (ours, theirs) = UnixStream::pair()?;
        control.send_with_fd(&[0], &[theirs.as_raw_fd()])?;
        Ok(ours)
    }

    fn start_fork_server(&self) -> io::Result<(Child, UnixStream)> {
        let (mut control, theirs) = UnixStream::pair()?;
        control.set_write_timeout(Some(SILENCE))?;
        // In its own group a terminal's Ctrl-C misses it, and answers finish while the engine
        // drains. What a dying worker prints may quote a schema.
        let process = Command::new(&self.program)
            .arg(worker::SUBCOMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        control.write_all(&frame(&Setup::new(&self.vocabulary, &self.eos_tokens)))?;
        Ok((process, control))
    }
}
