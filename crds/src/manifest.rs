//! The CustomResourceDefinitions, as the chart ships them.

use kube::CustomResourceExt;

use crate::{Autoscaler, Model};

/// The contents of `charts/weir/files/crd.yaml`.
pub fn crd_yaml() -> String {
    yaml::<Model>()
}

/// The contents of `charts/weir/files/autoscaler-crd.yaml`.
pub fn autoscaler_crd_yaml() -> String {
    yaml::<Autoscaler>()
}

fn yaml<K: CustomResourceExt>() -> String {
    let body = serde_saphyr::to_string(&K::crd()).expect("a CRD is plain data");
    format!("# Generated from crds/src. To update: UPDATE_GOLDEN=1 cargo test -p weir-crds\n{body}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charts_crds_are_the_ones_generated_from_the_types() {
        for (file, yaml) in [("crd", crd_yaml()), ("autoscaler-crd", autoscaler_crd_yaml())] {
            let path = format!("{}/../charts/weir/files/{file}.yaml", env!("CARGO_MANIFEST_DIR"));
            if std::env::var_os("UPDATE_GOLDEN").is_some() {
                std::fs::write(&path, &yaml).unwrap();
            }
            assert!(
                std::fs::read_to_string(&path).unwrap() == yaml,
                "{path} is stale: run UPDATE_GOLDEN=1 cargo test -p weir-crds"
            );
        }
    }
}
