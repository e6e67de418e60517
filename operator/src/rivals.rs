//! Who else would set the size of an Autoscaler's workload.

use std::collections::HashMap;

use weir_crds::{Autoscaler, Mode, api_group};

use crate::cluster::{Cluster, Tracked};

/// A namespace, an API group, a kind and a name.
type Workload<'a> = [&'a str; 4];

#[derive(Default)]
pub(crate) struct Rivals<'a> {
    hpas: HashMap<Workload<'a>, &'a str>,
    /// Of the Autoscalers that ask to scale each workload and are permitted to. There are two only
    /// while their watches differ on its annotation.
    oldest: HashMap<Workload<'a>, &'a Autoscaler>,
}

impl<'a> Rivals<'a> {
    pub(crate) fn find(cluster: &'a Cluster) -> Self {
        let mut rivals = Self::default();
        let permitted = cluster.autoscalers.values().filter(|tracked| tracked.is_permitted());
        let autoscalers = permitted.map(|tracked| &*tracked.autoscaler);
        // They come in the order of their names, which settles a tie.
        for autoscaler in autoscalers.filter(|it| it.spec.mode == Mode::Scale) {
            let oldest = rivals.oldest.entry(workload(autoscaler)).or_insert(autoscaler);
            if autoscaler.metadata.creation_timestamp < oldest.metadata.creation_timestamp {
                *oldest = autoscaler;
            }
        }
        let any_asks =
            cluster.autoscalers.values().any(|it| it.autoscaler.spec.mode == Mode::Scale);
        for (key, hpa) in cluster.hpas.iter().filter(|_| any_asks) {
            let group = api_group(hpa.target.api_version.as_deref().unwrap_or_default());
            let workload = [&*key.namespace, group, &hpa.target.kind, &hpa.target.name];
            rivals.hpas.entry(workload).or_insert(&hpa.title);
        }
        rivals
    }

    /// As in "HorizontalPodAutoscaler chat".
    pub(crate) fn of(&self, tracked: &Tracked) -> Option<String> {
        let (ours, workload) = (&tracked.autoscaler, workload(&tracked.autoscaler));
        let model = tracked.found().and_then(|target| target.model.as_ref());
        let older = self.oldest.get(&workload).and_then(|oldest| oldest.metadata.name.as_ref());
        let older = older.filter(|name| Some(*name) != ours.metadata.name.as_ref());
        (model.map(|name| format!("Model {name}")))
            .or_else(|| self.hpas.get(&workload).map(|title| (*title).to_owned()))
            .or_else(|| older.map(|name| format!("Autoscaler {name}")))
    }
}

fn workload(autoscaler: &Autoscaler) -> Workload<'_> {
    let target = &autoscaler.spec.scale_target_ref;
    let namespace = autoscaler.metadata.namespace.as_deref().unwrap_or_default();
    [namespace, target.group(), &target.kind, &target.name]
}
