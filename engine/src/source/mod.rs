//! Where a model comes from: a folder, or a repository of the Hugging Face hub.

mod blob;
mod client;
mod environment;
mod hub;
mod progress;
mod retry;

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use weir_compute::USE_VLLM;

use self::hub::{CONFIG, Repository};

const ADAPTER_CONFIG: &str = "adapter_config.json";

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub(Repository),
}

impl Source {
    /// A folder that exists wins over a repository of the same name, as in transformers.
    pub(crate) fn parse(model: &str, revision: Option<&str>) -> anyhow::Result<Self> {
        if Path::new(model).is_dir() {
            ensure!(
                revision.is_none(),
                "--revision is for hub repositories, and {model} is a folder"
            );
            return Ok(Self::Folder(model.into()));
        }
        let reference = model.strip_prefix("hf://").unwrap_or(model);
        let (id, pinned) =
            reference.split_once('@').map_or((reference, None), |(id, at)| (id, Some(at)));
        let Some((owner, name)) = id.split_once('/').filter(|(a, b)| is_plain(a) && is_plain(b))
        else {
            bail!("{model:?} is neither a folder nor a hub repository of the form owner/name");
        };
        let revision = revision.or(pinned).unwrap_or("main");
        ensure!(
            revision.split('/').all(is_plain),
            "{revision:?} is not a branch, a tag or a commit"
        );
        Ok(Self::Hub(Repository {
            owner: owner.into(),
            name: name.into(),
            revision: revision.into(),
        }))
    }

    /// The folder that holds the model, after any download.
    pub(crate) async fn fetch(self, with_weights: bool) -> anyhow::Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                let is_adapter =
                    folder.join(ADAPTER_CONFIG).exists() && !folder.join(CONFIG).exists();
                ensure!(!is_adapter, adapter_refusal());
                Ok(folder)
            }
            Self::Hub(repository) => repository.fetch(with_weights).await,
        }
    }
}

fn adapter_refusal() -> String {
    format!("LoRA adapters are not supported; merge the adapter into its base model, or {USE_VLLM}")
}

/// Whether a name is safe as one part of a URL and of a path in the cache.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.chars().all(|next| next.is_ascii_alphanumeric() || "-_.".contains(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(revision: &str) -> Source {
        Source::Hub(Repository {
            owner: "a".into(),
            name: "b-1.5".into(),
            revision: revision.into(),
        })
    }

    #[test]
    fn a_repository_may_have_a_scheme_and_a_revision() {
        assert_eq!(Source::parse("a/b-1.5", None).unwrap(), hub("main"));
        assert_eq!(Source::parse("hf://a/b-1.5@refs/pr/3", None).unwrap(), hub("refs/pr/3"));
        assert_eq!(Source::parse("a/b-1.5", Some("v2")).unwrap(), hub("v2"));
    }

    #[test]
    fn a_missing_folder_is_not_looked_for_on_the_hub_and_no_name_leaves_the_cache() {
        for model in ["/absent", "./absent", "absent", "a/b/c", "hf://../b", "a/b@../../c", "a/b@"]
        {
            assert!(Source::parse(model, None).is_err(), "{model}");
        }
    }
}
