//! `--cluster`: lists the objects that may hold queries or scale on a metric. It only reads.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::anyhow;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, TypeMeta};
use kube::{Api, Client};
use weir_check::{Document, Finding, NotJudged, is_autoscaler_kind};

/// What findings call the cluster as a whole.
pub(super) const NAME: &str = "the cluster";
const TIMEOUT: Duration = Duration::from_secs(30);
const CONCURRENT_REQUESTS: usize = 8;
/// A ConfigMap may hold 1 MiB.
const PAGE: u32 = 100;
const MAX_PAGES: usize = 1000;
/// Besides ConfigMaps and autoscalers.
const KINDS: &[&str] = &[
    "PrometheusRule",
    "VMRule",
    "GrafanaDashboard",
    "GrafanaLibraryPanel",
    "GrafanaAlertRuleGroup",
    "PersesDashboard",
    "MonitoringDashboard",
    "MonitoringAlertPolicy",
];
const GOOGLES_RULES: (&str, &str) = ("monitoring.googleapis.com", "Rules");

#[derive(clap::Args)]
pub(super) struct Scope {
    /// With --cluster, read only this namespace
    #[arg(short, long, requires = "cluster")]
    namespace: Option<String>,
    /// With --cluster, read every namespace, which is the default
    #[arg(short = 'A', long, requires = "cluster", conflicts_with = "namespace")]
    all_namespaces: bool,
    /// With --cluster, the kubeconfig's context to use
    #[arg(long, requires = "cluster")]
    context: Option<String>,
}

#[derive(Default)]
pub(super) struct Found {
    /// One for each object that holds something to check.
    pub documents: Vec<Document>,
    pub unread: Vec<NotJudged>,
    /// The lists that failed for another cause than the user's rights.
    pub failures: Vec<Finding>,
}

impl Found {
    fn note(&mut self, subject: String, reason: String) {
        self.unread.push(NotJudged { file: NAME.into(), line: 1, subject, reason });
    }
}

struct Kind {
    resource: ApiResource,
    is_namespaced: bool,
}

#[derive(Debug)]
enum Failure {
    Forbidden,
    Other(String),
}

impl Failure {
    fn reason(&self) -> String {
        match self {
            Self::Forbidden => "you may not list them".into(),
            Self::Other(why) => format!("they could not be listed ({why})"),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn read(scope: &Scope) -> anyhow::Result<Found> {
    let client = crate::cluster::connect(scope.context.clone()).await?;
    let groups = answer(client.list_api_groups()).await.map_err(|failure| match failure {
        Failure::Forbidden => anyhow!("the cluster does not let you list its APIs"),
        Failure::Other(why) => anyhow!("cannot reach the cluster: {why}"),
    })?;
    let mut found = Found::default();
    for kind in discover(&client, &groups.groups, &mut found).await {
        let subject = match &kind.resource {
            ApiResource { group, plural, .. } if group.is_empty() => plural.clone(),
            ApiResource { group, plural, .. } => format!("{plural}.{group}"),
        };
        let namespace = scope.namespace.as_deref().filter(|_| kind.is_namespaced);
        let Err(failure) = list(&client, &kind, namespace, &mut found).await else { continue };
        // Many may read only their own namespace.
        let own = client.default_namespace();
        let may_narrow = kind.is_namespaced && namespace.is_none();
        if let (Failure::Forbidden, true) = (&failure, may_narrow)
            && list(&client, &kind, Some(own), &mut found).await.is_ok()
        {
            found.note(subject, format!("you may not list them outside the namespace {own}"));
        } else if let Failure::Other(why) = failure {
            found.failures.push(Finding::unreadable(
                NAME,
                1,
                format!("cannot list {subject}: {why}"),
            ));
        } else {
            found.note(subject, failure.reason());
        }
    }
    Ok(found)
}

/// The kinds to read that this cluster has, each in the first version that serves it.
async fn discover(client: &Client, groups: &[APIGroup], found: &mut Found) -> Vec<Kind> {
    // Knative's internal groups hold a copy for each past revision.
    let is_wanted =
        |it: &&APIGroup| !it.name.ends_with(".k8s.io") && !it.name.contains(".internal.");
    let versions = groups.iter().filter(is_wanted).flat_map(|group| {
        group.versions.iter().map(move |version| async move {
            (group, version, answer(client.list_api_group_resources(&version.group_version)).await)
        })
    });
    let mut answers = stream::iter(versions).buffered(CONCURRENT_REQUESTS);
    let mut kinds =
        vec![Kind { resource: ApiResource::erase::<ConfigMap>(&()), is_namespaced: true }];
    let mut seen = HashSet::new();
    while let Some((group, version, resources)) = answers.next().await {
        let resources = resources.map(|list| list.resources).unwrap_or_else(|failure| {
            found.note(format!("the kinds of {}", version.group_version), failure.reason());
            Vec::new()
        });
        for it in resources.into_iter().filter(|it| it.verbs.iter().any(|verb| verb == "list")) {
            if is_read(&group.name, &it.kind) && seen.insert((&group.name, it.kind.clone())) {
                let kind = GroupVersionKind::gvk(&group.name, &version.version, &it.kind);
                let resource = ApiResource::from_gvk_with_plural(&kind, &it.name);
                kinds.push(Kind { resource, is_namespaced: it.namespaced });
            }
        }
    }
    kinds
}

fn is_read(group: &str, kind: &str) -> bool {
    is_autoscaler_kind(group, kind)
        || KINDS.contains(&kind)
        || (group == GOOGLES_RULES.0 && kind.ends_with(GOOGLES_RULES.1))
}

async fn list(
    client: &Client,
    Kind { resource, .. }: &Kind,
    namespace: Option<&str>,
    found: &mut Found,
) -> Result<(), Failure> {
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let mut params = ListParams::default().limit(PAGE);
    for _ in 0..MAX_PAGES {
        let page = answer(api.list(&params)).await?;
        let documents = page.items.into_iter().map(|object| document(object, resource));
        found.documents.extend(documents.filter(|document| !document.is_empty()));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
    Err(Failure::Other(format!("past the limit of {} objects", MAX_PAGES * PAGE as usize)))
}

/// Named `ScaledObject default/chat`, with the lines of its JSON.
fn document(mut object: DynamicObject, resource: &ApiResource) -> Document {
    let ApiResource { api_version, kind, .. } = resource.clone();
    let metadata = &mut object.metadata;
    let path: Vec<_> =
        [&metadata.namespace, &metadata.name].into_iter().flatten().cloned().collect();
    let name = format!("{kind} {}", path.join("/"));
    metadata.managed_fields = None;
    object.types = Some(TypeMeta { api_version, kind });
    Document::from_input(&name, serde_json::to_vec_pretty(&object).map_err(Into::into))
}

async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => Err(Failure::Forbidden),
        Ok(Err(kube::Error::Api(status))) => Err(Failure::Other(status.message.clone())),
        Ok(Err(error)) => Err(Failure::Other(anyhow::Error::from(error).root_cause().to_string())),
        Err(_) => Err(Failure::Other(format!("no answer came within {TIMEOUT:?}"))),
    }
}
