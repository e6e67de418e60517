//! The reasons that conditions give.

use std::fmt;

macro_rules! reasons {
    ($($name:ident),* $(,)?) => {
        /// The `reason` of a Model's or an Autoscaler's condition. docs/operations.md and
        /// docs/autoscaler.md give the meaning and the remedy of each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $($name),*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

reasons! {
    // Ready
    Serving, ScaledToZero, Starting, Unschedulable, WaitingForGpus,
    // MetricsValid and DashboardsValid
    Valid, NotYetChecked, ContractBroken, ScrapeUnreadable, SidecarUnreachable, GatewayUnreachable,
    EngineUnreachable, Stale, NoReading, HostNetwork, BrokenQueries,
    // ScalingLimited
    WithinLimits, MaxReplicas, GpuBudget, UnknownGpuPool, RolloutPending, Paused, NoGateway,
    // Degraded is False
    Healthy, RolloutWaiting, NodeDraining, ReplicasIgnored,
    // Degraded is True
    EngineFailed, ContainerFailed, ImagePullFailed, PodFailed, PodStuck, RolloutFailed,
    RolloutBlocked, InvalidSpec, PodsRefused, ScaleRefused, WriteRefused, NameConflict, NameTaken,
    CorruptedOutput, ReplicaEjected, ServedNameTaken, InvalidPause, InvalidSchedule,
    ReplacementOverdue, NodesUnknown, TargetNotFound, TargetUnreadable, KindNotAllowed,
    // ObjectiveMet
    Met, Missed, MissedAtMaximum, MissedAtAnySize, TooFewRequests, NoSource,
    // ScalingActive and ScaleDownSafe
    Scaling, Observing, Rival, NotPermitted, ObserveOnly, RivalsUnknown, Drains, StreamsWouldBeCut,
}

impl Reason {
    /// `None` for one that this release does not know.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == text)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
