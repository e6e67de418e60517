//! Puts a Model to its engine's [`Launch`].

use std::net::IpAddr;

use weir_crds::{ENGINE_PORT, Model, ModelSpec, Source};
use weir_engines::{Launch, Replica, Weights};

use super::InvalidSpec;

/// Where a `pvc://` source is mounted.
pub(super) const SOURCE_MOUNT: &str = "/models";

pub(super) fn launch(spec: &ModelSpec) -> &'static Launch {
    spec.engine.kind.engine().launch()
}

/// `ours` completes the name of one of Weir's own images. Empty if there is no default.
pub(crate) fn default_engine_image(spec: &ModelSpec, ours: impl Fn(&str) -> String) -> String {
    let image = launch(spec).image(spec.gpus);
    if launch(spec).has_weir_images { ours(image) } else { image.to_owned() }
}

pub(super) fn engine_args(
    model: &Model,
    source: &Source,
    host: IpAddr,
) -> Result<Vec<String>, InvalidSpec> {
    let spec = &model.spec;
    let mounted;
    let weights = match source {
        Source::Hub { repository, revision } => {
            Weights::Hub { repository, revision: revision.as_deref() }
        }
        Source::Volume { path, .. } => {
            mounted = format!("{SOURCE_MOUNT}/{path}");
            Weights::Path(mounted.trim_end_matches('/'))
        }
        Source::File { path } => Weights::Path(path),
    };
    let replica = Replica {
        weights,
        port: ENGINE_PORT,
        served_names: model.served_names(),
        gpus: spec.gpus,
        args: &spec.engine.args,
        has_image: spec.engine.image.is_some(),
    };
    launch(spec).args_on(host, &replica).map_err(InvalidSpec::Unsupported)
}
