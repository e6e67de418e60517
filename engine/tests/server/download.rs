//! Downloads, from a fake hub on the loopback interface.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use safetensors::SafeTensors;
use serde_json::{Map, json};
use tokio::sync::Barrier;

use crate::checkpoint::{config, write_json};
use crate::client::CHAT;
use crate::fake_hub::{COMMIT, FakeHub, Fault};
use crate::process::{Engine, last_words, terminate};

const WEIGHTS: &str = "model.safetensors";

fn split_into_shards(folder: &Path, count: usize) {
    let bytes = fs::read(folder.join(WEIGHTS)).unwrap();
    fs::remove_file(folder.join(WEIGHTS)).unwrap();
    let (tensors, mut weight_map) =
        (SafeTensors::deserialize(&bytes).unwrap().tensors(), Map::new());
    for shard in 0..count {
        let file = format!("model-{shard}.safetensors");
        let tensors = || tensors.iter().skip(shard).step_by(count).cloned();
        weight_map.extend(tensors().map(|(name, _)| (name, file.as_str().into())));
        fs::write(folder.join(file), safetensors::serialize(tensors(), None).unwrap()).unwrap();
    }
    write_json(folder, "model.safetensors.index.json", &json!({"weight_map": weight_map}));
}

/// The cache holds the hub's weights, in the standard layout. Returns their size.
fn assert_cached(hub: &FakeHub) -> usize {
    let link = hub.home.path().join("hub/models--org--tiny/snapshots").join(COMMIT).join(WEIGHTS);
    let weights = fs::read(hub.model.path().join(WEIGHTS)).unwrap();
    assert!(fs::read(&link).unwrap() == weights);
    assert!(link.read_link().unwrap().starts_with("../../blobs"));
    weights.len()
}

/// Every file under `folder`, with the time of its last change.
fn listing(folder: &Path) -> Vec<(std::path::PathBuf, std::time::SystemTime)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries
        .map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().modified().unwrap()))
        .collect()
}

#[tokio::test]
async fn replicas_that_share_a_cache_download_once_and_later_ones_neither_ask_nor_write() {
    let hub = FakeHub::start(None, vec![Fault::Cut]).await;
    join_all((0..3).map(|_| Engine::spawn(hub.command("hf://org/tiny@v1")))).await;
    assert_eq!(hub.weight_downloads(), 2);

    hub.requests.lock().unwrap().clear();
    let before = listing(hub.home.path());
    for model in ["org/tiny@v1".to_owned(), format!("org/tiny@{COMMIT}")] {
        let engine = Engine::spawn(hub.command(&model)).await;
        let chat = json!({"model": model, "messages": [{"role": "user", "content": "a"}], "max_tokens": 1});
        engine.answer(CHAT, chat).await;
    }
    assert_eq!(*hub.requests.lock().unwrap(), []);
    assert_eq!(listing(hub.home.path()), before);
}

#[tokio::test]
async fn eight_shards_download_side_by_side() {
    let hub = FakeHub::start(None, vec![Fault::Await(Arc::new(Barrier::new(8))); 8]).await;
    split_into_shards(hub.model.path(), 11);
    Engine::spawn(hub.command("org/tiny@refs/pr/3")).await;
    assert_eq!(hub.weight_downloads(), 11);
}

#[tokio::test]
async fn a_download_resumes_after_an_error_page_a_stall_and_any_number_of_cuts() {
    let faults = [vec![Fault::Stall, Fault::ErrorPage], vec![Fault::Cut; 5]].concat();
    let hub = FakeHub::start(None, faults).await;
    let mut command = hub.command("org/tiny");
    command.env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
    Engine::spawn(command).await;
    let (size, offsets) = (assert_cached(&hub), hub.offsets());
    assert!(
        offsets.is_sorted() && offsets[1..3] == [size / 2; 2] && offsets[7] > size * 9 / 10,
        "{offsets:?}"
    );
}

#[tokio::test]
async fn a_download_resumes_after_the_process_is_killed() {
    let hub = FakeHub::start(None, vec![Fault::Stall]).await;
    let half = fs::metadata(hub.model.path().join(WEIGHTS)).unwrap().len() / 2;
    let mut child = hub.command("org/tiny").stderr(Stdio::null()).spawn().unwrap();
    let files = || walkdir::WalkDir::new(hub.home.path()).into_iter().flatten();
    while !files().any(|file| file.metadata().is_ok_and(|file| file.len() == half)) {
        assert!(child.try_wait().unwrap().is_none());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    child.kill().await.unwrap();
    Engine::spawn(hub.command("org/tiny")).await;
    assert_eq!(hub.offsets(), [0, assert_cached(&hub) / 2]);
}

#[tokio::test]
async fn a_download_starts_again_if_its_hash_is_wrong_or_the_server_ignores_the_range() {
    let faults = vec![Fault::Cut, Fault::WrongByte, Fault::Cut, Fault::IgnoreRange];
    let hub = FakeHub::start(None, faults).await;
    Engine::spawn(hub.command("org/tiny")).await;
    let half = assert_cached(&hub) / 2;
    assert_eq!(hub.offsets(), [0, half, 0, half]);
}

#[tokio::test]
async fn a_download_that_takes_longer_than_the_timeout_is_not_taken_for_a_stall() {
    let hub = FakeHub::start(None, vec![Fault::Slow(Duration::from_millis(400))]).await;
    let mut command = hub.command("org/tiny");
    command.env("HF_HUB_DOWNLOAD_TIMEOUT", "3");
    Engine::spawn(command).await;
    assert_eq!(hub.offsets(), [0]);
}

#[tokio::test]
async fn a_rate_limit_does_not_use_up_the_attempts() {
    let hub = FakeHub::start(None, vec![Fault::RateLimit; 5]).await;
    Engine::spawn(hub.command("org/tiny")).await;
    assert_eq!(hub.weight_downloads(), 6);
}

#[tokio::test]
async fn a_renamed_repository_is_followed_with_the_token() {
    let hub = FakeHub::start(Some("hf_right"), Vec::new()).await;
    let mut command = hub.command("org/old");
    command.env("HF_TOKEN", "hf_right");
    Engine::spawn(command).await;
}

#[tokio::test]
async fn a_gated_repository_needs_the_token_and_says_so() {
    let hub = FakeHub::start(Some("hf_right"), Vec::new()).await;
    let with_token = |token| {
        let mut command = hub.command("org/tiny");
        command.env("HF_TOKEN", token);
        command
    };
    let line = last_words(with_token("hf_wrong")).await;
    assert!(
        line.contains("accept its terms and set HF_TOKEN") && !line.contains("hf_wrong"),
        "{line}"
    );
    let line = last_words(with_token("hf_right\nhf_right")).await;
    assert!(
        line.contains("HF_TOKEN must be the token alone") && !line.contains("hf_right"),
        "{line}"
    );
    Engine::spawn(with_token("hf_right\r\n")).await;
}

#[tokio::test]
async fn a_model_that_is_missing_or_unsupported_is_refused_before_any_weights_move() {
    let hub = FakeHub::start(None, Vec::new()).await;
    let line = last_words(hub.command("org/tiny@v2")).await;
    assert!(line.contains("org/tiny@v2: it has no config.json; check the name"), "{line}");
    let mut offline = hub.command("org/tiny");
    offline.env("HF_HUB_OFFLINE", "1");
    assert!(last_words(offline).await.contains("HF_HUB_OFFLINE forbids"));

    let mut other = config();
    other["architectures"] = json!(["GPT2LMHeadModel"]);
    write_json(hub.model.path(), "config.json", &other);
    assert!(last_words(hub.command("org/tiny")).await.contains("is not supported"));
    let [config, adapter] =
        ["config.json", "adapter_config.json"].map(|it| hub.model.path().join(it));
    fs::rename(config, adapter).unwrap();
    assert!(last_words(hub.command("org/tiny@v1")).await.contains("LoRA adapters are not"));
    assert_eq!(hub.weight_downloads(), 0);
}

#[tokio::test]
async fn sigterm_during_a_download_ends_the_process() {
    let hub = FakeHub::start(None, vec![Fault::Stall]).await;
    let mut child = hub.command("org/tiny").stderr(Stdio::null()).spawn().unwrap();
    while hub.weight_downloads() == 0 {
        assert!(child.try_wait().unwrap().is_none());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    terminate(&child);
    assert!(child.wait().await.unwrap().success());
    assert_eq!(hub.weight_downloads(), 1);
}
