//! API keys from a mounted file, each limited to named Models, and each a tenant.
//!
//! Only digests are kept and compared, so the time of a lookup says nothing about a key.
//! Errors give a line's number and never its text.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use axum::http::HeaderMap;
use sha2::{Digest, Sha256};
use weir_crds::ModelKey;
use weir_queue::{Tenant, Tier};

/// Anthropic's clients send their key in this.
pub(crate) const API_KEY_HEADER: &str = "x-api-key";
const LONGEST_NAME: usize = 63;
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What one key may use, and how it is served.
#[derive(Debug, PartialEq)]
pub(crate) struct KeyPolicy {
    scopes: Vec<Scope>,
    pub(crate) tenant: Tenant,
    /// A label in the metrics.
    pub(crate) name: Option<Arc<str>>,
    /// Overrides what its requests ask for.
    pub(crate) tier: Option<Tier>,
}

#[derive(Debug, PartialEq, Eq)]
enum Scope {
    Everything,
    Namespace(String),
    Model(ModelKey),
}

impl KeyPolicy {
    /// `words` are those after the key.
    fn parse<'a>(digest: &[u8; 32], words: impl Iterator<Item = &'a str>) -> anyhow::Result<Self> {
        const SCOPES: &str = "a key must be followed by NAMESPACE/MODEL, NAMESPACE/* or *";
        let tenant = Tenant::new(u64::from_le_bytes(std::array::from_fn(|index| digest[index])));
        let mut grant = Self { scopes: Vec::new(), tenant, name: None, tier: None };
        let mut options = HashSet::new();
        for word in words {
            match word.split_once('=').filter(|(option, _)| !option.contains('/')) {
                Some((option, value)) => {
                    let option = option.to_ascii_lowercase();
                    grant.set(&option, value)?;
                    ensure!(options.insert(option), "an option is given twice");
                }
                None => grant.scopes.push(Scope::parse(word).context(SCOPES)?),
            }
        }
        ensure!(!grant.scopes.is_empty(), SCOPES);
        Ok(grant)
    }

    fn set(&mut self, option: &str, value: &str) -> anyhow::Result<()> {
        match option {
            "name" => {
                let is_plain = |c: char| c.is_alphanumeric() || "-_.:@".contains(c);
                ensure!(
                    (1..=LONGEST_NAME).contains(&value.len()) && value.chars().all(is_plain),
                    "a name is up to {LONGEST_NAME} letters, digits and `-_.:@`, without quotes"
                );
                self.name = Some(value.into());
            }
            "weight" => {
                let (least, most) = Tenant::WEIGHTS.into_inner();
                let weight = value.parse().ok().filter(|weight| Tenant::WEIGHTS.contains(weight));
                self.tenant.weight = weight
                    .with_context(|| format!("a weight is a number from {least} to {most}"))?;
            }
            "tier" => {
                let tier =
                    Tier::ALL.into_iter().find(|tier| tier.name().eq_ignore_ascii_case(value));
                self.tier = Some(tier.context("a tier is `flex` or `default`")?);
            }
            _ => bail!("the options are name=, weight= and tier=, with no space around the `=`"),
        }
        Ok(())
    }

    pub(crate) fn covers(&self, model: &ModelKey) -> bool {
        self.scopes.iter().any(|scope| match scope {
            Scope::Everything => true,
            Scope::Namespace(namespace) => *namespace == model.namespace,
            Scope::Model(key) => key == model,
        })
    }
}

impl Scope {
    fn parse(text: &str) -> Option<Self> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(['*', '/', ',']);
        match text.split_once('/') {
            None if text == "*" => Some(Self::Everything),
            Some((namespace, "*")) if is_name(namespace) => Some(Self::Namespace(namespace.into())),
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                Some(Self::Model(ModelKey::new(namespace, name)))
            }
            _ => None,
        }
    }
}

type Keys = HashMap<[u8; 32], Arc<KeyPolicy>>;

fn parse(text: &str) -> anyhow::Result<Keys> {
    let mut keys = Keys::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(key) = words.next() else { continue };
        let digest = Sha256::digest(key).into();
        let grant =
            KeyPolicy::parse(&digest, words).map_err(|error| anyhow!("line {number}: {error}"))?;
        if keys.insert(digest, Arc::new(grant)).is_some() {
            bail!("line {number}: this key is listed twice; put its Models on one line");
        }
    }
    Ok(keys)
}

pub(crate) struct KeyFile {
    path: PathBuf,
    keys: RwLock<Keys>,
}

impl KeyFile {
    /// Reads the file now, and again whenever it changes.
    pub(crate) fn watch(path: PathBuf) -> anyhow::Result<Arc<Self>> {
        let file = Arc::new(Self { path, keys: RwLock::default() });
        file.load()?;
        let watched = file.clone();
        std::thread::spawn(move || watched.follow());
        Ok(file)
    }

    pub(crate) fn grant(&self, headers: &HeaderMap) -> Option<Arc<KeyPolicy>> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let authorization = text("authorization").and_then(|it| it.split_once(' '));
        let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let mut given = bearer.map(|(_, key)| key).into_iter().chain(text(API_KEY_HEADER));
        given.find_map(|key| keys.get(&<[u8; 32]>::from(Sha256::digest(key.trim()))).cloned())
    }

    fn follow(&self) {
        let mut last_fault = None;
        loop {
            std::thread::sleep(RELOAD_INTERVAL);
            let fault = self.load().err().map(|error| format!("{error:#}"));
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::error!(%error, "the previous API keys stay in force");
            }
            last_fault = fault;
        }
    }

    fn load(&self) -> anyhow::Result<()> {
        let loaded = std::fs::read_to_string(&self.path)
            .map_err(anyhow::Error::from)
            .and_then(|text| parse(&text))
            .with_context(|| format!("cannot use the API keys in {}", self.path.display()))?;
        let mut keys = self.keys.write().unwrap_or_else(PoisonError::into_inner);
        if *keys != loaded {
            tracing::info!(count = loaded.len(), "loaded the API keys");
            *keys = loaded;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_covers_its_models_its_namespaces_or_everything() {
        let keys = parse("\u{feff}# keys\r\n\r\none a/x b/*  # a team\r\nall *\r\n").unwrap();
        let covers = |key: &str, namespace, name| {
            keys[&<[u8; 32]>::from(Sha256::digest(key))].covers(&ModelKey::new(namespace, name))
        };
        assert!(covers("one", "a", "x") && covers("one", "b", "y") && covers("all", "c", "z"));
        assert!(!covers("one", "a", "y") && !covers("one", "c", "x"));
    }

    #[test]
    fn options_stand_anywhere_after_the_key_and_a_line_without_any_is_a_plain_tenant() {
        let keys = parse("a2V5== Name=search a/x weight=2.5 TIER=Flex\nname=k *").unwrap();
        let grant = |key: &str| &keys[&<[u8; 32]>::from(Sha256::digest(key))];
        let options = |key| (grant(key).name.as_deref(), grant(key).tenant.weight, grant(key).tier);
        assert_eq!(options("a2V5=="), (Some("search"), 2.5, Some(Tier::Flex)));
        assert_eq!(options("name=k"), (None, 1.0, None));
        assert_ne!(grant("a2V5==").tenant.id, grant("name=k").tenant.id);
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_never_quoted() {
        let scopes = ["s3cret", "s3cret x", "a/x s3cret", "s3cret a/x,b/y", "s3cret */x", "ok a/b"];
        let options = [
            "k name=s3cret",
            "k * s3cret=1",
            "k * weight=0",
            "k * weight=NaN",
            "k * tier=s3cret",
            "k * name=",
            "k * name=\"s3cret\"",
            "k * weight=1 weight=2",
        ];
        for line in scopes.into_iter().chain(options) {
            let error = parse(&format!("ok *\n{line}")).unwrap_err().to_string();
            assert!(error.starts_with("line 2:") && !error.contains("s3cret"), "{error}");
        }
    }
}
