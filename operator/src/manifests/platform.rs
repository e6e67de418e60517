//! What a cluster asks of every pod. Unlike a default, it is not pinned: a pod that ignored it
//! could not start.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use weir_crds::PodDefaults;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Platform {
    /// A pod's primary address, which the kubelet probes and Weir dials, is IPv6.
    pub(crate) is_ipv6: bool,
    /// Admission picks each pod's user, and refuses a pod that names one.
    pub(crate) assigns_users: bool,
}

impl Platform {
    /// Of one family, since some engines fail on `::` without IPv6, and some then refuse IPv4.
    pub(super) fn any_address(self) -> IpAddr {
        if self.is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
    }

    pub(super) fn loopback(self) -> IpAddr {
        if self.is_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }
}

/// What an installation gives the pods that it makes today.
pub(crate) struct Installation {
    pub(crate) defaults: PodDefaults,
    pub(crate) platform: Platform,
}
