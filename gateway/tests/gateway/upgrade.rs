//! An upgrade that has left out the Autoscaler's CRD or its RBAC.

use axum::http::StatusCode;

use crate::autoscalers::{autoscaler, is_listed};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

#[tokio::test]
async fn models_are_served_while_autoscalers_are_missing_or_forbidden() {
    let engine = fake_engine("m", "").await;
    for code in [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN] {
        let objects = [model("m"), pod("m", engine), autoscaler(engine, &["chat"])];
        let cluster = FakeCluster::with(objects).await;
        cluster.refuse_autoscalers(Some(code));
        let gateway = Gateway::start(&cluster, "").await;
        assert_eq!(gateway.ask("m").await.unwrap().status(), 200);
        assert!(!is_listed(&gateway, "chat").await);
        assert_eq!(gateway.log().matches("cannot list autoscalers").count(), 1);

        cluster.refuse_autoscalers(None);
        eventually("the Autoscaler is routed", async || is_listed(&gateway, "chat").await).await;
    }
}
