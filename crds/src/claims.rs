//! Which Model or Autoscaler answers to a served name when several ask for it.

use std::collections::BTreeMap;

use crate::{Model, Scalable};

impl Model {
    /// The names this Model asks for: `spec.servedNames`, or else its own name.
    pub fn served_names(&self) -> &[String] {
        if self.spec.served_names.is_empty() {
            self.metadata.name.as_slice()
        } else {
            &self.spec.served_names
        }
    }

    /// All that the gateway routes to it: its served names, and then its adapters.
    pub fn routed_names(&self) -> impl Iterator<Item = &String> {
        let served = self.served_names();
        served.iter().chain(self.spec.adapter_names.iter().filter(|name| !served.contains(name)))
    }
}

impl<'a> Scalable<'a> {
    /// The names that it asks the gateway for.
    pub fn routed_names(self) -> Box<dyn Iterator<Item = &'a String> + 'a> {
        match self {
            Self::Model(model) => Box::new(model.routed_names()),
            Self::Autoscaler(autoscaler) => Box::new(autoscaler.spec.served_names.iter()),
        }
    }

    fn holds(self, served_name: &str) -> bool {
        self.status().is_some_and(|it| it.served_names.iter().any(|held| held == served_name))
    }
}

/// Every served name with the Model that answers to it. The oldest claim wins.
///
/// A name already granted (`status.servedNames`) is the oldest claim whatever the Models'
/// ages, so editing an old Model cannot take a newer one's traffic.
pub fn served_name_owners<'a>(
    models: impl IntoIterator<Item = &'a Model>,
) -> BTreeMap<&'a str, &'a Model> {
    let owners = name_owners(models.into_iter().map(Scalable::Model)).into_iter();
    owners.filter_map(|(name, owner)| Some((name, owner.model()?))).collect()
}

/// As [`served_name_owners`], among Models and Autoscalers.
pub fn name_owners<'a>(
    claimants: impl IntoIterator<Item = Scalable<'a>>,
) -> BTreeMap<&'a str, Scalable<'a>> {
    let mut owners = BTreeMap::new();
    for claimant in claimants {
        for name in claimant.routed_names() {
            let owner = owners.entry(name.as_str()).or_insert(claimant);
            if seniority(claimant, name) < seniority(*owner, name) {
                *owner = claimant;
            }
        }
    }
    owners
}

fn seniority<'a>(claimant: Scalable<'a>, served_name: &str) -> impl Ord + use<'a> {
    let meta = claimant.metadata();
    (!claimant.holds(served_name), &meta.creation_timestamp, &meta.namespace, &meta.name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn model(name: &str, year: u32, asks: &[&str], holds: &[&str]) -> Model {
        serde_json::from_value(json!({
            "metadata": {"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
            "spec": {"source": "hf://a/b", "servedNames": asks},
            "status": {"servedNames": holds},
        }))
        .unwrap()
    }

    fn owner(models: &[Model], name: &str) -> String {
        served_name_owners(models)[name].key().name
    }

    #[test]
    fn the_older_model_wins_a_name_and_the_loser_keeps_its_others() {
        let models = [model("new", 2026, &["chat", "extra"], &[]), model("chat", 2025, &[], &[])];
        assert_eq!(owner(&models, "chat"), "chat");
        assert_eq!(owner(&models, "extra"), "new");
    }

    #[test]
    fn editing_an_old_model_does_not_take_a_name_in_use() {
        let models = [
            model("old", 2025, &["old", "chat"], &["old"]),
            model("new", 2026, &["chat"], &["chat"]),
        ];
        assert_eq!(owner(&models, "chat"), "new");
    }

    #[test]
    fn a_name_that_its_holder_gave_up_passes_on() {
        let models =
            [model("old", 2025, &["other"], &["chat"]), model("new", 2026, &["chat"], &[])];
        assert_eq!(owner(&models, "chat"), "new");
    }
}
