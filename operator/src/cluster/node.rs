//! Whether a node is being emptied.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

/// What `kubectl cordon` leads to, and what node autoscalers set in its place.
const CORDON_TAINTS: [&str; 3] = [
    "node.kubernetes.io/unschedulable",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
];

/// `None` for a node that is not cordoned, and `now` for one whose taints do not say since when.
pub(super) fn cordoned_since(node: &Node, now: Timestamp) -> Option<Timestamp> {
    let spec = node.spec.as_ref()?;
    let taints = spec.taints.iter().flatten().filter(|it| CORDON_TAINTS.contains(&&*it.key));
    let times = taints.map(|taint| taint.time_added.as_ref().map_or(now, |time| time.0));
    times.min().or((spec.unschedulable == Some(true)).then_some(now))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cordon_or_a_node_autoscalers_taint_counts_and_another_taint_does_not() {
        let (then, now) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(60).unwrap());
        let tainted = |key, time| json!({"taints": [{"key": key, "effect": "NoSchedule", "timeAdded": time}]});
        for (spec, expected) in [
            (json!({"unschedulable": true}), Some(now)),
            (tainted("node.kubernetes.io/unschedulable", Some(then)), Some(then)),
            (tainted("karpenter.sh/disrupted", None), Some(now)),
            (tainted("nvidia.com/gpu", None), None),
        ] {
            assert_eq!(cordoned_since(&from_value(json!({"spec": spec})).unwrap(), now), expected);
        }
    }
}
