//! What to do about a workload that an Autoscaler cannot use.

use weir_crds::{Reason, ScaleTargetRef};

use super::conditions::Problem;
use crate::cluster::TargetFault;

pub(super) fn explain(fault: &TargetFault, target: &ScaleTargetRef) -> Problem {
    let ScaleTargetRef { api_version, kind, .. } = target;
    match fault {
        TargetFault::KindNotAllowed => (
            Reason::KindNotAllowed,
            format!(
                "This installation may not scale a {kind} of {api_version}. Correct the \
                 kind and the apiVersion in spec.scaleTargetRef, or add the kind to the chart's autoscalers.kinds."
            ),
        ),
        TargetFault::UnknownKind => (
            Reason::TargetNotFound,
            format!(
                "The cluster has no kind {kind} in {api_version}. Correct \
                 spec.scaleTargetRef.apiVersion."
            ),
        ),
        TargetFault::NotFound => (
            Reason::TargetNotFound,
            format!("There is no {target} in this namespace. Correct spec.scaleTargetRef."),
        ),
        TargetFault::NoScale => (
            Reason::TargetUnreadable,
            format!("{target} has no scale subresource. Point at the workload that it makes."),
        ),
        TargetFault::NoSelector => (
            Reason::TargetUnreadable,
            format!(
                "The scale subresource of {target} has no selector, so its pods cannot be found. \
                 Check that its controller runs, and that its CRD sets labelSelectorPath."
            ),
        ),
        TargetFault::Unreadable(why) => (
            Reason::TargetUnreadable,
            format!(
                "Cannot read {target}: {why}. Check that it has spec.replicas, and the chart's \
                 autoscalers.kinds."
            ),
        ),
    }
}
