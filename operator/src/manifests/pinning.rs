//! Which defaults a Model's pods get: those they have, until its spec replaces them anyway.

use serde_json::Value;
use weir_crds::{ENGINE_CONTAINER, Model, Pinned, PodDefaults, SIDECAR_CONTAINER};

use super::merge::named;
use super::version::Version;
use super::{DIGEST_ANNOTATION, InvalidSpec, Platform, digest, pod};

/// The pod template in a live Deployment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LiveTemplate {
    pub(crate) digest: String,
    /// The installation's defaults, as far as its containers show them.
    defaults: PodDefaults,
}

impl LiveTemplate {
    pub(crate) fn read(template: &Value) -> Option<Self> {
        let engine = named(&template["spec"]["containers"], ENGINE_CONTAINER);
        let sidecar = named(&template["spec"]["initContainers"], SIDECAR_CONTAINER);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Some(Self {
            digest: template["metadata"]["annotations"][DIGEST_ANNOTATION].as_str()?.to_owned(),
            // From the sidecar, which a spec is less likely to have changed.
            defaults: PodDefaults {
                engine_image: text(&engine["image"]),
                sidecar_image: text(&sidecar["image"]),
                image_pull_policy: text(&sidecar["imagePullPolicy"]),
                log_format: text(&named(&sidecar["env"], "WEIR_LOG_FORMAT")["value"]),
                template_version: None,
            },
        })
    }
}

/// What the cluster knows of a Model's pods so far.
#[derive(Default)]
pub(crate) struct History<'a> {
    pub(crate) pinned: Option<&'a Pinned>,
    /// The Deployment's template, if a pod of it is Ready.
    pub(crate) serving: Option<&'a LiveTemplate>,
    /// The digests of the templates of the Deployment and of every pod.
    pub(crate) templates: Vec<&'a str>,
}

pub(super) enum Pin<'a> {
    Render(Pinned),
    /// A later release made these pods. We cannot render their template, so we leave it alone.
    Keep(Pinned, &'a LiveTemplate),
}

impl<'a> History<'a> {
    /// `current` is for pods that are new anyway.
    pub(super) fn pin(
        &self,
        model: &Model,
        current: PodDefaults,
        platform: Platform,
    ) -> Result<Pin<'a>, InvalidSpec> {
        let spec_digest = pod::spec_digest(model)?;
        let earlier = self.pinned.filter(|pinned| pinned.spec_digest == spec_digest);
        let defaults = match (earlier.map(|pinned| &pinned.defaults), self.serving) {
            (Some(pinned), Some(live)) if Version::of(pinned).is_none() => {
                return Ok(Pin::Keep(Pinned { spec_digest, defaults: pinned.clone() }, live));
            }
            (Some(pinned), None) if Version::of(pinned).is_none() => None,
            // The first version, or a later one that an older CRD had no field for.
            (Some(pinned), _) if pinned.template_version.is_none() => {
                reproduce(model, pinned, platform, &self.templates).or_else(|| Some(pinned.clone()))
            }
            (Some(pinned), _) => Some(pinned.clone()),
            // The status is lost, or the pods became Ready while no operator ran. Their own
            // images will do only if it is lost: a spec may just have stopped naming one.
            (None, Some(live)) => [Some(&current), self.pinned.is_none().then_some(&live.defaults)]
                .into_iter()
                .find_map(|defaults| reproduce(model, defaults?, platform, &[&live.digest])),
            (None, None) => None,
        };
        Ok(Pin::Render(Pinned { spec_digest, defaults: defaults.unwrap_or(current) }))
    }
}

/// `defaults` at the earliest version that renders one of these templates from the spec.
fn reproduce(
    model: &Model,
    defaults: &PodDefaults,
    platform: Platform,
    templates: &[&str],
) -> Option<PodDefaults> {
    let at =
        |version: Version| PodDefaults { template_version: version.number(), ..defaults.clone() };
    Version::ALL.into_iter().map(at).find(|defaults| {
        pod::template(model, defaults, platform)
            .is_ok_and(|pod| templates.contains(&digest(&pod).as_str()))
    })
}
