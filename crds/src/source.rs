//! Where a Model's weights come from.

use std::str::FromStr;

/// The API server's half of the check below. Every part starts with a character that
/// neither climbs out of a volume (`..`) nor reads as a flag (`-`).
pub(crate) const SOURCE_RULE: &str = concat!(
    "(self.matches('^hf://[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*",
    "(@[A-Za-z0-9_][A-Za-z0-9_./-]*)?$')",
    " || self.matches('^pvc://[a-z0-9][a-z0-9.-]*(/[A-Za-z0-9_.][A-Za-z0-9_.+=@-]*)*/?$')",
    " || self.matches('^file://(/[A-Za-z0-9_.][A-Za-z0-9_.+=@-]*)+/?$'))",
    " && !self.contains('..')",
);
pub(crate) const SOURCE_FORMS: &str = "must be hf://owner/name[@revision], pvc://claim/path or \
                                       file:///path, with no '..' and no spaces";

/// A parsed `spec.source`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Hub {
        /// `owner/name`
        repository: String,
        revision: Option<String>,
    },
    Volume {
        claim: String,
        /// Relative to the volume's root, and empty for the root itself.
        path: String,
    },
    /// Already in the engine's container, or put there by the user's `podTemplate`.
    File {
        /// Absolute, with no slash at the end.
        path: String,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("source {SOURCE_FORMS}, got {0:?}")]
pub struct InvalidSource(String);

impl FromStr for Source {
    type Err = InvalidSource;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let source = match text.split_once("://") {
            _ if text.contains("..") => None,
            Some(("hf", rest)) => hub(rest),
            Some(("pvc", rest)) => volume(rest),
            Some(("file", rest)) => file(rest),
            _ => None,
        };
        source.ok_or_else(|| InvalidSource(text.to_owned()))
    }
}

fn hub(text: &str) -> Option<Source> {
    let (repository, revision) = match text.split_once('@') {
        Some((repository, revision)) => (repository, Some(revision)),
        None => (text, None),
    };
    let (owner, name) = repository.split_once('/')?;
    let valid = is_part(owner, "") && is_part(name, "") && revision.is_none_or(|r| is_part(r, "/"));
    valid.then(|| Source::Hub {
        repository: repository.to_owned(),
        revision: revision.map(str::to_owned),
    })
}

fn volume(text: &str) -> Option<Source> {
    let text = text.strip_suffix('/').unwrap_or(text);
    let (claim, path) = text.split_once('/').unwrap_or((text, ""));
    let valid = is_part(claim, "") && (path.is_empty() || is_relative_path(path));
    valid.then(|| Source::Volume { claim: claim.to_owned(), path: path.to_owned() })
}

fn file(text: &str) -> Option<Source> {
    let path = text.strip_suffix('/').unwrap_or(text);
    is_relative_path(path.strip_prefix('/')?).then(|| Source::File { path: path.to_owned() })
}

fn is_relative_path(path: &str) -> bool {
    path.split('/').all(|part| is_part(part, "+=@"))
}

fn is_part(part: &str, also_allowed: &str) -> bool {
    let allowed =
        |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c) || also_allowed.contains(c);
    !part.is_empty() && !part.starts_with('-') && part.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_source_may_name_a_revision() {
        let expected = Source::Hub {
            repository: "Qwen/Qwen2.5-7B".into(),
            revision: Some("refs/pr/1".into()),
        };
        assert_eq!("hf://Qwen/Qwen2.5-7B@refs/pr/1".parse(), Ok(expected));
    }

    #[test]
    fn a_volume_source_may_be_the_volumes_root() {
        for (text, path) in [("pvc://w", ""), ("pvc://w/", ""), ("pvc://w/a/b/", "a/b")] {
            let expected = Source::Volume { claim: "w".into(), path: path.into() };
            assert_eq!(text.parse(), Ok(expected));
        }
    }

    #[test]
    fn a_source_cannot_climb_out_of_its_volume_or_turn_into_a_flag() {
        for text in [
            "pvc://w/../etc",
            "pvc://w/a/../../b",
            "pvc://w//etc",
            "pvc://w/$(HF_TOKEN)",
            "hf://--api-key/x",
            "hf://a/b@--trust-remote-code",
            "hf://a/b --flag",
            "hf://a/b/c",
            "hf://name",
            "s3://bucket/key",
            "file://weights/llama",
            "file:///",
            "file:///weights/../etc",
            "file:///$(HF_TOKEN)",
            "",
        ] {
            assert!(text.parse::<Source>().is_err(), "{text}");
        }
    }
}
