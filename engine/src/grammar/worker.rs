//! The fork server, and the process that it forks for each grammar.

use std::alloc::System;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cap::Cap;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use rlimit::Resource;
use sendfd::RecvWithFd;

use super::protocol::{Advance, Compile, Limits, Reply, Setup, read_frame, write_greeting};
use super::{COSTLY, GrammarSource, MASK};

pub(crate) const SUBCOMMAND: &str = "grammar-workers";

/// The compiler recurses once for each property and each `$ref` that it follows.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// Only a worker sets a limit. Past it an allocation fails, which ends the process.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Forks a worker for each socket that arrives on standard input, until the engine has gone.
pub(crate) fn fork_server() -> anyhow::Result<()> {
    let mut control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let factory = factory(read_frame(&mut control)?)?;
    Resource::CORE.set(0, 0)?;
    // SAFETY: a plain system call. It has the kernel reap the workers.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let mut descriptor = [0];
    while let (_, 1) = control.recv_with_fd(&mut [0], &mut descriptor)? {
        // SAFETY: the descriptor has just arrived, so nothing else owns it.
        let socket = unsafe { UnixStream::from_raw_fd(descriptor[0]) };
        // SAFETY: this process has one thread, so the child inherits no lock that is held.
        if unsafe { libc::fork() } == 0 {
            return Ok(run_worker(factory, socket)?);
        }
    }
    Ok(())
}

fn factory(Setup { words, eos_tokens }: Setup) -> anyhow::Result<ParserFactory> {
    let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, eos_tokens[0]), &words);
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&eos_tokens)));
    let mut factory = ParserFactory::new_simple(&tokens)?;
    // Its log and its verbose errors quote the schema and the answer.
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

/// Returns when the engine hangs up, whatever the grammar's thread is doing then.
fn run_worker(factory: ParserFactory, socket: UnixStream) -> io::Result<()> {
    let mut hangup = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLHUP, revents: 0 };
    thread::Builder::new().spawn(move || {
        let _ = serve(&factory, socket);
        std::process::exit(0)
    })?;
    // SAFETY: a plain system call on one valid `pollfd`.
    while unsafe { libc::poll(&mut hangup, 1, -1) } < 0 {}
    Ok(())
}

fn serve(factory: &ParserFactory, mut socket: UnixStream) -> io::Result<()> {
    let inherited = HEAP.allocated();
    let enforce = |limits: Limits| {
        limit_processor_time(limits.processor_time);
        let limit = HEAP.set_limit(inherited + (limits.mebibytes << 20));
        limit.map_err(|()| io::Error::from(io::ErrorKind::OutOfMemory))
    };
    let held = || HEAP.allocated().saturating_sub(inherited) >> 20;

    write_greeting(&mut socket)?;
    let Compile { grammar, limits } = read_frame(&mut socket)?;
    enforce(limits)?;
    let mut start = compile(factory, grammar)?;
    next_mask(&mut start).write(held(), &mut socket)?;

    let mut choices = HashMap::new();
    loop {
        let Advance { choice, token } = Advance::read(&mut socket)?;
        enforce(Limits { mebibytes: (2 * held() + MASK.mebibytes).min(COSTLY.mebibytes), ..MASK })?;
        let matcher = choices.entry(choice).or_insert_with(|| start.clone());
        let reply = match matcher.consume_token(token) {
            Ok(()) if matcher.is_stopped() => Reply::Complete,
            _ => next_mask(matcher),
        };
        reply.write(held(), &mut socket)?;
    }
}

/// Gives back the stack and the heap that compiling touched, since only the live heap is charged.
fn compile(factory: &ParserFactory, grammar: GrammarSource) -> io::Result<Matcher> {
    let compiled = thread::scope(|scope| {
        let compiler = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
        compiler.spawn_scoped(scope, || grammar.parser(factory)).map(|running| running.join())
    })?;
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    Ok(Matcher::new(compiled.unwrap_or_else(|_| Err(anyhow::anyhow!("its compilation failed")))))
}

/// A matcher that has failed stays failed, and says why here.
fn next_mask(matcher: &mut Matcher) -> Reply {
    match matcher.compute_mask() {
        Ok(mask) => Reply::Mask(mask.as_slice().into()),
        Err(cause) => {
            Reply::Refusal(format!("{:.300}", cause.to_string().replace("\n<non-verbose/>", "")))
        }
    }
}

/// Has the kernel end this process once it has computed for `time` more. Time by the clock would
/// fail innocent schemas on a busy machine.
fn limit_processor_time(time: Duration) {
    let timeval = |time: Duration| libc::timeval {
        tv_sec: time.as_secs() as _,
        tv_usec: time.subsec_micros() as _,
    };
    let timer = libc::itimerval { it_interval: timeval(Duration::ZERO), it_value: timeval(time) };
    // SAFETY: a plain system call with a valid pointer. SIGPROF ends a process by default.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}
