use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::cluster::Phase;

fn pod(uid: &str, address: SocketAddr) -> Pod {
    Pod {
        name: uid.to_owned(),
        uid: uid.to_owned(),
        ip: Some(address.ip()),
        created: Default::default(),
        phase: Phase::Starting,
        template: None,
        node: None,
        gpus: 0,
        deletion_cost: None,
        restarted: false,
        preparing_since: None,
        unready_container: None,
        user: None,
    }
}

async fn sidecar(body: String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let router = Router::new().route("/load", get(async move || body));
    let never = CancellationToken::new();
    tokio::spawn(weir_service::serve(listener, router, Default::default(), never));
    address
}

async fn get_load(body: String) -> Result<Load, String> {
    let address = sidecar(body).await;
    let route = LoadRoute::<Load> { address, body_bytes: SIDECAR_BODY_BYTES, answer: PhantomData };
    LoadRoute::read(&mut route.open()).await
}

#[tokio::test]
async fn an_answer_larger_than_the_read_buffer_and_from_a_newer_sidecar_is_read() {
    let fault = "x".repeat(20_000);
    let body = format!(r#"{{"ageSeconds": 0, "dashboardFaults": ["{fault}"], "newField": 1}}"#);
    assert_eq!(get_load(body).await.unwrap().dashboard_faults, [fault]);
}

#[tokio::test]
async fn an_answer_over_the_limit_is_refused() {
    let error = get_load(" ".repeat(SIDECAR_BODY_BYTES + 1)).await.unwrap_err();
    assert!(error.contains("limit of 256 KiB"), "{error}");
}

#[tokio::test]
async fn an_answer_that_is_no_load_is_refused_without_being_quoted() {
    let error = get_load(r#"{"ageSeconds": "a secret"}"#.to_owned()).await.unwrap_err();
    assert_eq!(error, "its answer is not a load report");
}

/// Only Linux has more than one loopback address without setting them up.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_sidecar_that_never_answers_delays_no_other_and_a_pod_that_left_is_forgotten() {
    let live = sidecar(r#"{"ageSeconds": 0}"#.to_owned()).await;
    let frozen = TcpListener::bind(("127.0.0.2", live.port())).await.unwrap();
    let pods = [pod("frozen", frozen.local_addr().unwrap()), pod("live", live)];
    let mut poller = Poller::<LoadRoute<Load>>::new(Clock::start());
    let (mut polled, mut counts) = (HashMap::new(), PollCounts::default());
    while !polled.contains_key("frozen") || counts.answered < 2 {
        poller.ask(LoadRoute::of(pods.iter(), live.port(), SIDECAR_BODY_BYTES), &mut polled);
        tokio::time::sleep(Duration::from_millis(20)).await;
        poller.gather(&mut polled, &mut counts);
    }
    assert!(polled["live"].answer.is_some());
    assert_eq!(polled["frozen"].error.as_deref(), Some("no answer came within 2 s"));

    poller.ask(LoadRoute::of(pods[1..].iter(), live.port(), SIDECAR_BODY_BYTES), &mut polled);
    assert_eq!(Vec::from_iter(polled.keys()), ["live"]);
}

#[tokio::test]
async fn a_round_is_complete_once_every_pod_has_answered_that_round() {
    let live = sidecar(r#"{"ageSeconds": 0}"#.to_owned()).await;
    let pods = [pod("first", live), pod("second", live)];
    let mut poller = Poller::<LoadRoute<Load>>::new(Clock::start());
    let (mut polled, mut counts) = (HashMap::new(), PollCounts::default());
    for round in 1..=3 {
        poller.ask(LoadRoute::of(pods.iter(), live.port(), SIDECAR_BODY_BYTES), &mut polled);
        poller.all_answered().await;
        poller.gather(&mut polled, &mut counts);
        assert_eq!(counts.answered, 2 * round);
    }
}
