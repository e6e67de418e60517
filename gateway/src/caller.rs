//! Who is asking: the Models that they may use, and their share of them.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use axum::http::HeaderMap;
use weir_queue::{Tenant, Tier};

use crate::Gateway;
use crate::directory::Listing;
use crate::keys::KeyPolicy;
use crate::refusal::Refusal;

const TENANT_HEADER: &str = "weir-tenant";

/// Without a key file, anybody may use any Model, and is the tenant that they say they are.
pub(crate) struct Caller {
    grant: Option<Arc<KeyPolicy>>,
    pub(crate) tenant: Tenant,
}

impl Caller {
    pub(crate) fn of(gateway: &Gateway, headers: &HeaderMap) -> Result<Self, Refusal> {
        if let Some(keys) = &gateway.keys {
            let grant = keys.grant(headers).ok_or(Refusal::BadKey)?;
            return Ok(Self { tenant: grant.tenant, grant: Some(grant) });
        }
        let mut name = DefaultHasher::new();
        name.write(headers.get(TENANT_HEADER).map_or(&[], |name| name.as_bytes()));
        Ok(Self { grant: None, tenant: Tenant::new(name.finish()) })
    }

    pub(crate) fn may_use(&self, listing: &Listing) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.covers(&listing.queue.key))
    }

    pub(crate) fn find(&self, gateway: &Gateway, name: &str) -> Result<Listing, Refusal> {
        let names = gateway.directory.names()?;
        let listing = names.get(name).filter(|listing| self.may_use(listing));
        listing.cloned().ok_or_else(|| Refusal::unknown_model(name))
    }

    pub(crate) fn key_name(&self) -> Option<Arc<str>> {
        self.grant.as_ref()?.name.clone()
    }

    pub(crate) fn tier(&self, asked_for: Tier) -> Tier {
        self.grant.as_ref().and_then(|grant| grant.tier).unwrap_or(asked_for)
    }
}
