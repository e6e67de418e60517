//! The Models and Autoscalers that `weir status` and `weir report` show.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::KubeConfigOptions;
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use weir_crds::{Autoscaler, GuardedModel, Model, Scalable};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// The namespace [default: that of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub(crate) all_namespaces: bool,
    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,
}

pub(crate) struct Fleets {
    models: Vec<Model>,
    autoscalers: Vec<Autoscaler>,
    /// Where they were looked for.
    pub(crate) place: String,
}

impl Fleets {
    pub(crate) fn all(&self) -> Vec<Scalable<'_>> {
        let models = self.models.iter().map(Scalable::Model);
        models.chain(self.autoscalers.iter().map(Scalable::Autoscaler)).collect()
    }
}

impl Scope {
    /// With a `name`, it is an error to find none.
    pub(crate) async fn find(&self, name: Option<&str>) -> anyhow::Result<Fleets> {
        let client = connect(self.context.clone()).await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let namespace = Some(namespace).filter(|_| !self.all_namespaces);
        let place = namespace.map_or("any namespace".to_owned(), |namespace| {
            format!("the namespace {namespace} (-A looks in all)")
        });
        let models =
            list(&client, namespace, name, |it: GuardedModel| DeserializeGuard(it.0)).await;
        let autoscalers =
            list::<_, Autoscaler>(&client, namespace, name, std::convert::identity).await;
        // An older installation has one kind only, and a user may have the right to one only.
        let (models, autoscalers) = match (models?, autoscalers?) {
            (Err(refusal), others) if others.as_ref().map_or(0, Vec::len) == 0 => {
                return Err(refusal);
            }
            (models, autoscalers) => (models.unwrap_or_default(), autoscalers.unwrap_or_default()),
        };
        if let Some(name) = name {
            let found = models.len() + autoscalers.len();
            ensure!(found > 0, "there is no Model named {name} in {place}, and no Autoscaler");
        }
        Ok(Fleets { models, autoscalers, place })
    }
}

pub(crate) async fn connect(context: Option<String>) -> anyhow::Result<Client> {
    let config = match context {
        None => Config::infer().await.context("cannot find a cluster; set KUBECONFIG")?,
        context => {
            Config::from_kubeconfig(&KubeConfigOptions { context, ..Default::default() }).await?
        }
    };
    Ok(config.try_into()?)
}

/// The inner error says that the cluster does not serve this kind to this user.
async fn list<G, K>(
    client: &Client,
    namespace: Option<&str>,
    name: Option<&str>,
    guarded: fn(G) -> DeserializeGuard<K>,
) -> anyhow::Result<anyhow::Result<Vec<K>>>
where
    G: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    G: Clone + Debug + DeserializeOwned,
{
    let api: Api<G> = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let listed = tokio::time::timeout(TIMEOUT, api.list(&ListParams::default()))
        .await
        .with_context(|| format!("the cluster did not answer within {TIMEOUT:?}"))?;
    let kind = G::kind(&());
    let listed = match listed {
        Ok(listed) => listed,
        Err(kube::Error::Api(status)) if status.code == 404 => {
            let advice = "install Weir's chart first";
            return Ok(Err(anyhow!("this cluster has no {kind} resource; {advice}")));
        }
        Err(kube::Error::Api(status)) => {
            let error = anyhow!("cannot list {kind}s: {}", status.message);
            return if status.code == 403 { Ok(Err(error)) } else { Err(error) };
        }
        Err(error) => {
            let error = anyhow::Error::from(error);
            return Err(anyhow!("cannot reach the cluster: {}", error.root_cause()));
        }
    };
    let is_named = |item: &G| name.is_none() || item.meta().name.as_deref() == name;
    let warn = |invalid: &InvalidObject| {
        let name = invalid.metadata.name.as_deref().unwrap_or_default();
        eprintln!("warning: cannot read the {kind} {name}: {}", invalid.error);
    };
    let items = listed.into_iter().filter(is_named).map(guarded);
    Ok(Ok(items.filter_map(|item| item.0.inspect_err(warn).ok()).collect()))
}
