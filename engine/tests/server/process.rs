//! Starts and stops the program.

use std::ffi::OsStr;
use std::ops::Deref;
use std::process::{ExitStatus, Stdio};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::client::{Client, DEADLINE};

/// `flags` are split at spaces, and override the defaults here.
pub(crate) fn command(model: impl AsRef<OsStr>, flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir-engine"));
    command.env_clear().env("HF_HUB_OFFLINE", "1").kill_on_drop(true).arg(model);
    command.args("--port 0 --log-format json --device cpu --threads 1".split(' '));
    command.args(flags.split_whitespace());
    command
}

/// The last line of a start that fails.
pub(crate) async fn last_words(mut command: Command) -> String {
    let output = timeout(DEADLINE, command.output()).await.expect("it started").unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    log.lines().last().unwrap().to_owned()
}

pub(crate) struct Engine {
    client: Client,
    child: Child,
    /// What it logs after `listening`.
    log: JoinHandle<String>,
}

impl Engine {
    pub(crate) async fn start(model: impl AsRef<std::path::Path>, flags: &str) -> Self {
        Self::spawn(command(model.as_ref(), flags)).await
    }

    pub(crate) async fn spawn(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let address = loop {
            let line =
                timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap().expect("it exited");
            let line: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}"));
            if line["message"] == "listening" {
                break line["address"].as_str().unwrap().to_owned();
            }
        };
        let log = tokio::spawn(async move {
            let mut log = String::new();
            while let Ok(Some(line)) = lines.next_line().await {
                log += &(line + "\n");
            }
            log
        });
        Self { client: Client::new(address), child, log }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) fn terminate(&self) {
        terminate(&self.child);
    }

    pub(crate) async fn exit(mut self) -> (ExitStatus, String) {
        let status = timeout(DEADLINE, self.child.wait()).await.expect("it did not exit").unwrap();
        (status, self.log.await.unwrap())
    }
}

pub(crate) fn terminate(child: &Child) {
    // SAFETY: a plain system call, on a child that has not been reaped, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id().unwrap() as i32, libc::SIGTERM) }, 0);
}

impl Deref for Engine {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
