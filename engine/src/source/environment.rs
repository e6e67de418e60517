//! The variables that the hub's Python client reads, with the same meanings.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::Context;
use reqwest::Url;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// A value from a Secret that was made from a file usually ends in a newline.
fn trimmed(text: String) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}

fn variable(name: &str) -> Option<String> {
    trimmed(env::var(name).ok()?)
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()))
}

fn home() -> PathBuf {
    let path = |name| variable(name).map(PathBuf::from);
    let user_cache = || path("HOME").unwrap_or_else(|| "/tmp".into()).join(".cache");
    path("HF_HOME")
        .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(user_cache).join("huggingface"))
}

pub(super) fn cache() -> PathBuf {
    let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    named.map_or_else(|| home().join("hub"), PathBuf::from)
}

pub(super) fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

pub(super) fn token() -> Option<String> {
    let saved = || {
        let named = variable("HF_TOKEN_PATH").map(PathBuf::from);
        let mut files = named.into_iter().chain([home().join("token")]);
        files.find_map(|file| trimmed(fs::read_to_string(file).ok()?))
    };
    variable("HF_TOKEN").or_else(saved).filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

pub(super) fn endpoint() -> anyhow::Result<Url> {
    let url = Url::parse(variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT)).ok();
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
        .context("HF_ENDPOINT must be an address that starts with https:// or http://")
}

/// How long a download may be silent.
pub(super) fn patience() -> Duration {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
    seconds.filter(|&seconds| seconds > 0).map_or(DEFAULT_PATIENCE, Duration::from_secs)
}
