//! Fetches a repository into the standard Hugging Face cache.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tokio::task::JoinSet;
use weir_compute::{Checkpoint, DecoderConfig, Encoder};

use super::client::{Client, Remote};
use super::progress::Progress;
use super::retry::Retries;
use super::{ADAPTER_CONFIG, adapter_refusal, blob, environment};

pub(super) const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const POOLING: &str = "1_Pooling/config.json";
const SHARD_INDEX: &str = "model.safetensors.index.json";
const DECODER_EXTRAS: [&str; 3] =
    ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"];

/// As in the Python client. The hub limits the speed of each connection.
const FILES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Repository {
    pub(super) owner: String,
    pub(super) name: String,
    pub(super) revision: String,
}

impl fmt::Display for Repository {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}@{}", self.owner, self.name, self.revision)
    }
}

impl Repository {
    /// A model that is in the cache starts without the network and without a write. A branch
    /// is therefore not followed, and replicas that share a cache all run the same weights.
    pub(super) async fn fetch(&self, with_weights: bool) -> anyhow::Result<PathBuf> {
        let cache = environment::cache();
        if let Some(snapshot) = self.cached(&cache, with_weights) {
            return Ok(snapshot);
        }
        ensure!(
            !environment::is_offline(),
            "{self} is not in {}, and HF_HUB_OFFLINE forbids downloading it",
            cache.display()
        );
        let _lock = self.lock(&cache).await.with_context(|| {
            format!(
                "cannot write to {} to download {self}; set HF_HOME to a writable folder",
                cache.display()
            )
        })?;
        match self.cached(&cache, with_weights) {
            Some(snapshot) => Ok(snapshot),
            None => self
                .download(&cache, with_weights)
                .await
                .with_context(|| format!("cannot download {self}")),
        }
    }

    fn folder_name(&self) -> String {
        format!("models--{}--{}", self.owner, self.name)
    }

    fn cached(&self, cache: &Path, with_weights: bool) -> Option<PathBuf> {
        let root = cache.join(self.folder_name());
        let commit = fs::read_to_string(root.join("refs").join(&self.revision));
        let snapshot =
            root.join("snapshots").join(commit.as_deref().map_or(&*self.revision, str::trim));
        let mut needed = vec![CONFIG.to_owned(), TOKENIZER.to_owned()];
        if with_weights {
            needed.extend(Checkpoint::file_names(&snapshot).ok()?);
        }
        // transformers leaves this file out of the cache, and without it the vectors would be
        // quietly wrong. The hub's clients note under `.no_exist` what a repository lacks.
        let absent = root.join(".no_exist").join(snapshot.file_name()?).join(POOLING);
        if Encoder::recognises(&snapshot).ok()? && !absent.exists() {
            needed.push(POOLING.to_owned());
        }
        needed.iter().all(|file| snapshot.join(file).exists()).then_some(snapshot)
    }

    /// Lets one replica download while the others wait.
    async fn lock(&self, cache: &Path) -> std::io::Result<File> {
        let folder = cache.join(".locks").join(self.folder_name());
        fs::create_dir_all(&folder)?;
        let file = File::create(folder.join("weir.lock"))?;
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        tracing::info!(repository = %self, "waiting for another process that is downloading");
        tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
    }

    async fn download(&self, cache: &Path, with_weights: bool) -> anyhow::Result<PathBuf> {
        tracing::info!(repository = %self, "downloading");
        let download = Arc::new(Download {
            client: Client::new()?,
            repository: self.clone(),
            root: cache.join(self.folder_name()),
            progress: Progress::new(),
        });
        tokio::select! {
            snapshot = download.model(with_weights) => snapshot,
            never = download.progress.log() => match never {},
        }
    }
}

struct Download {
    client: Client,
    repository: Repository,
    /// The repository's folder in the cache.
    root: PathBuf,
    progress: Progress,
}

impl Download {
    async fn model(self: &Arc<Self>, with_weights: bool) -> anyhow::Result<PathBuf> {
        // Every file comes from this commit, even if the branch moves meanwhile.
        let commit = self.resolve().await?;
        let snapshot = self.root.join("snapshots").join(&commit);
        let extras = if Encoder::recognises(&snapshot)? {
            Encoder::OPTIONAL_FILES
        } else {
            // An unsupported model is refused before its weights are fetched.
            DecoderConfig::read(&snapshot)?;
            DECODER_EXTRAS
        };
        // Optional files come first, since `cached` cannot tell that one is missing.
        self.files(&commit, extras.into_iter().chain([SHARD_INDEX])).await?;
        let require = |missing: Option<String>| match missing {
            Some(file) => {
                bail!("it has no {file}; the engine needs safetensors weights and a {TOKENIZER}")
            }
            None => Ok(()),
        };
        require(self.files(&commit, [TOKENIZER]).await?)?;
        if with_weights {
            require(self.files(&commit, Checkpoint::file_names(&snapshot)?).await?)?;
        }
        Ok(snapshot)
    }

    /// Fetches the config, and returns the commit that the revision names.
    async fn resolve(&self) -> anyhow::Result<String> {
        let revision = &self.repository.revision;
        let Some(config) = self.describe(revision, CONFIG).await? else {
            ensure!(self.describe(revision, ADAPTER_CONFIG).await?.is_none(), adapter_refusal());
            bail!(
                "it has no config.json; check the name and the revision, and set HF_TOKEN if it is private"
            );
        };
        self.store(&config.commit, CONFIG, &config).await?;
        if config.commit != *revision {
            fs::write(with_folder(self.root.join("refs").join(revision))?, &config.commit)?;
        }
        Ok(config.commit)
    }

    /// Fetches files side by side, and returns one that the repository lacks, if any.
    async fn files(
        self: &Arc<Self>,
        commit: &str,
        files: impl IntoIterator<Item = impl Into<String>>,
    ) -> anyhow::Result<Option<String>> {
        let (mut files, mut running, mut missing) = (files.into_iter(), JoinSet::new(), None);
        loop {
            for file in files.by_ref().take(FILES_AT_ONCE - running.len()) {
                let (download, commit, file) = (Arc::clone(self), commit.to_owned(), file.into());
                running.spawn(async move {
                    anyhow::Ok((!download.file(&commit, &file).await?).then_some(file))
                });
            }
            let Some(outcome) = running.join_next().await else { return Ok(missing) };
            missing = missing.or(outcome??);
        }
    }

    /// False if the repository has no such file.
    async fn file(&self, commit: &str, file: &str) -> anyhow::Result<bool> {
        if self.root.join("snapshots").join(commit).join(file).exists() {
            return Ok(true);
        }
        let remote = self.describe(commit, file).await?;
        match &remote {
            Some(remote) => self.store(commit, file, remote).await?,
            None => {
                fs::write(with_folder(self.root.join(".no_exist").join(commit).join(file))?, "")?
            }
        }
        Ok(remote.is_some())
    }

    fn url(&self, revision: &str, file: &str) -> reqwest::Url {
        self.client.url(&self.repository.owner, &self.repository.name, revision, file)
    }

    async fn describe(&self, revision: &str, file: &str) -> anyhow::Result<Option<Remote>> {
        let (url, mut retries) = (self.url(revision, file), Retries::default());
        loop {
            match self.client.describe(&url).await {
                Ok(remote) => return Ok(remote),
                Err(failure) => retries.wait(file, failure, 0).await?,
            }
        }
    }

    /// The content goes under `blobs`, and the snapshot gets a relative link to it.
    async fn store(&self, commit: &str, file: &str, remote: &Remote) -> anyhow::Result<()> {
        let name = Path::new("blobs").join(&remote.etag);
        let blob = with_folder(self.root.join(&name))?;
        if !blob.exists() {
            let url = self.url(commit, file);
            blob::download(&self.client, &url, file, remote, &blob, &self.progress).await?;
        }
        let link = with_folder(self.root.join("snapshots").join(commit).join(file))?;
        if !link.exists() {
            // A link may have outlived its blob.
            let _ = fs::remove_file(&link);
            let root = "../".repeat(1 + Path::new(file).components().count());
            symlink(Path::new(&root).join(name), &link).context("cannot write to the cache")?;
        }
        Ok(())
    }
}

/// Makes the folder that `path` is to be in.
fn with_folder(path: PathBuf) -> anyhow::Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all).context("cannot write to the cache")?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedding_model_is_not_cached_until_its_pooling_is_known() {
        let repository = Repository { owner: "a".into(), name: "b".into(), revision: "c".into() };
        for known_by in ["snapshots", ".no_exist"] {
            let cache = tempfile::tempdir().unwrap();
            let write = |folder: &str, file: &str| {
                let path = cache.path().join("models--a--b").join(folder).join("c").join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, r#"{"architectures": ["BertModel"]}"#).unwrap();
            };
            for file in [CONFIG, TOKENIZER, "model.safetensors"] {
                write("snapshots", file);
            }
            assert_eq!(repository.cached(cache.path(), true), None);
            write(known_by, POOLING);
            assert!(repository.cached(cache.path(), true).is_some());
        }
    }
}
