use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;
use clap::Parser;
use serde_json::{Value, from_value, json};
use tokio_util::sync::CancellationToken;
use weir_engines::Engine;
use weir_fake_engine::Profile;
use weir_metrics::{Fault, FaultReason};
use weir_scrape::{HostNetwork, Scraped, Scraper, Target};

const LLAMA_CPP: &str = "llamacpp:requests_processing 2\nllamacpp:requests_deferred 3\n\
                         llamacpp:prompt_tokens_total 0\nllamacpp:tokens_predicted_total 0\n";

async fn serve(router: Router) -> SocketAddr {
    let listener = weir_service::bind("127.0.0.1", 0).await.unwrap();
    let address = listener.local_addr().unwrap();
    let never = CancellationToken::new();
    tokio::spawn(weir_service::serve(listener, router, Default::default(), never));
    address
}

fn target(spec: Value, engine: Value) -> Result<Option<Target>, HostNetwork> {
    let pod = from_value(json!({"spec": spec, "status": {"podIP": "127.0.0.1"}})).unwrap();
    Target::of(&pod, &from_value(engine).unwrap())
}

fn scraper(address: SocketAddr) -> Scraper {
    let engine = json!({"name": "e", "args": ["vllm serve m --max-num-seqs 4"]});
    let target = target(json!({"containers": [engine]}), json!({"port": address.port()}));
    Scraper::new(target.unwrap().unwrap())
}

async fn scrape(router: Router) -> Scraped {
    scraper(serve(router).await).scrape().await
}

async fn fault(status: StatusCode, body: String) -> Fault {
    let router = Router::new().fallback(async move || (status, body));
    scrape(router).await.load.fault.unwrap()
}

#[tokio::test]
async fn the_engine_follows_from_the_scrape_and_its_limits_from_its_arguments_or_its_own_route() {
    for (engine, sequences) in [(Engine::Weir, 256.0), (Engine::Vllm, 4.0), (Engine::Sglang, 256.0)]
    {
        let profile = Profile::parse_from(["fake", "--dialect", engine.name()]);
        let fake = weir_fake_engine::router(vec!["m".into()], profile, Duration::ZERO);
        let mut scraper = scraper(serve(fake).await);
        assert_eq!(scraper.scrape().await.engine, Some(engine));
        assert_eq!(scraper.scrape().await.load.reading.unwrap().max_sequences, Some(sequences));
    }
}

#[test]
fn a_pod_on_the_hosts_network_is_not_scraped() {
    assert_eq!(target(json!({"containers": [], "hostNetwork": true}), json!({})), Err(HostNetwork));
}

#[tokio::test]
async fn a_redirect_within_the_pod_is_followed() {
    let absolute = async |headers: HeaderMap| {
        Redirect::temporary(&format!("http://{}/metrics/", headers["host"].to_str().unwrap()))
    };
    for redirect in [get(absolute), get(async || Redirect::temporary("/metrics/"))] {
        let router = Router::new().route("/metrics", redirect).route("/metrics/", get(LLAMA_CPP));
        assert_eq!(scrape(router).await.load.reading.unwrap().requests_waiting, 3.0);
    }
}

#[tokio::test]
async fn a_redirect_to_another_address_is_not_followed() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let count = async move || counted.fetch_add(1, Ordering::Relaxed).to_string();
    let elsewhere = serve(Router::new().fallback(count)).await;
    for location in [format!("http://{elsewhere}/metrics"), format!("//{elsewhere}/metrics")] {
        let router = Router::new().fallback(async move || Redirect::temporary(&location));
        let fault = scrape(router).await.load.fault.unwrap();
        assert!(fault.message.contains("redirects to another address"), "{}", fault.message);
    }
    assert_eq!(visits.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn each_fault_says_what_to_do_and_quotes_nothing() {
    use FaultReason::{ContractBroken, EngineUnreachable, ScrapeUnreadable};
    let ok = StatusCode::OK;
    let renamed = LLAMA_CPP.replace("requests_deferred", "requests_deferred_73");
    for (status, body, reason, saying) in [
        (ok, "password: 73 x".to_owned(), ScrapeUnreadable, "not Prometheus text"),
        (ok, "other_73_total 1\n".to_owned(), ScrapeUnreadable, "no engine that Weir knows"),
        (ok, renamed, ContractBroken, "does not export `llamacpp:requests_deferred`"),
        (ok, LLAMA_CPP.replace(" 3", " -73"), ContractBroken, "not a number from 0 up"),
        (ok, "73".repeat(3 << 20), ScrapeUnreadable, "limit of 4 MiB"),
        (StatusCode::NOT_FOUND, "73".to_owned(), ScrapeUnreadable, "spec.engine.path"),
        (StatusCode::SERVICE_UNAVAILABLE, "73".to_owned(), EngineUnreachable, "loading"),
    ] {
        let fault = fault(status, body).await;
        assert_eq!(fault.reason, reason, "{}", fault.message);
        assert!(fault.message.contains(saying), "{}", fault.message);
        // The port is the only number that may have those digits.
        assert!(!fault.message.split(' ').any(|word| word.contains("73") && !is_port(word)));
    }
}

fn is_port(word: &str) -> bool {
    word.trim_end_matches(':').parse::<u16>().is_ok_and(|port| port > 1023)
}

#[tokio::test]
async fn a_port_on_which_nothing_listens_is_named() {
    // Bound and not listening, so that no other program can have it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let fault = scraper(socket.local_addr().unwrap()).scrape().await.load.fault.unwrap();
    assert!(fault.message.contains("Set spec.engine.port"), "{}", fault.message);
}
