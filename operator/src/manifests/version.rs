//! The versions of the pod template.
//!
//! What a released version renders never changes, or an upgrade would restart every engine. To
//! change a default, an argument or a probe, add a version and render the change from it on.

use weir_crds::PodDefaults;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    First = 1,
    /// Tells the cluster autoscaler that our `emptyDir` volumes hold nothing worth a node, and the
    /// sidecar what limits `engine.args` set.
    Second = 2,
    /// Follows the cluster's IP family and assigned users, spreads over nodes, requests what a GPU
    /// and a download need, and lets TGI, and vLLM on a CPU, start.
    Third = 3,
}

impl Version {
    pub(super) const ALL: [Self; 3] = [Self::First, Self::Second, Self::Third];
    pub(crate) const LATEST: Self = Self::ALL[Self::ALL.len() - 1];

    /// `None` for one that this release does not know.
    pub(super) fn of(defaults: &PodDefaults) -> Option<Self> {
        let number = defaults.template_version.unwrap_or(Self::First as i32);
        Self::ALL.into_iter().find(|version| *version as i32 == number)
    }

    /// As `status.pinned` has it. The first is left out, as the release that made it did.
    pub(crate) fn number(self) -> Option<i32> {
        (self != Self::First).then_some(self as i32)
    }
}
