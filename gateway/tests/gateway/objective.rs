//! Under an objective, requests are judged, and late ones step aside.

use std::time::Duration;

use reqwest::Response;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use weir_metrics::{Outcomes, Reading};

use crate::scripted::{Call, ScriptedEngine};
use crate::support::{FakeCluster, Gateway, eventually, model, pod};

/// Long enough for a request that is answered at once to be on time on a busy machine.
const DEADLINE: Duration = Duration::from_secs(2);
const TOKEN: &str = "data: {\"choices\": [{\"text\": \"a\"}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

struct Bench {
    cluster: FakeCluster,
    gateway: Gateway,
    engine: ScriptedEngine,
}

/// The Model `chat`, with `DEADLINE` and these other fields for its objective.
fn chat(objective: Option<Value>) -> Value {
    let mut chat = model("chat");
    chat["spec"]["engine"] = json!({"type": "VLLM"});
    chat["spec"]["autoscaling"] = json!({"maxReplicas": 1});
    if let Some(mut objective) = objective {
        objective["timeToFirstToken"] = format!("{}s", DEADLINE.as_secs()).into();
        chat["spec"]["autoscaling"]["objective"] = objective;
    }
    chat
}

impl Bench {
    async fn start(chat: Value) -> Self {
        let engine = ScriptedEngine::start(1).await;
        let cluster = FakeCluster::with([chat, pod("chat", engine.addresses[0])]).await;
        let gateway = Gateway::start(&cluster, "").await;
        Self { cluster, gateway, engine }
    }

    fn ask(&self, user: &str, stream: bool) -> JoinHandle<Response> {
        let body = json!({"model": "chat", "prompt": vec![7; 100], "stream": stream, "user": user});
        let sent = self.gateway.post("/v1/completions").json(&body).send();
        tokio::spawn(async { sent.await.unwrap() })
    }

    /// Sends requests until the replica has no room. Returns what it was given.
    async fn fill(&mut self) -> Vec<Call> {
        self.engine.reading.send_replace(Some(Reading::default()));
        let mut calls = Vec::new();
        loop {
            let asked = self.ask("filler", false);
            let held = async || self.gateway.held("chat").await;
            let has_arrived = async || {
                held().await.counters.is_some_and(|it| it.arrived.requests > calls.len() as f64)
            };
            eventually("it has arrived", has_arrived).await;
            if held().await.requests_waiting > 0.0 {
                asked.abort();
                self.gateway.wait_until_holding("chat", 0).await;
                return calls;
            }
            calls.push(self.engine.call().await);
        }
    }

    async fn wait_until_held_for(&self, wait: Duration) {
        let waited = async || self.gateway.held("chat").await.longest_wait_seconds;
        eventually("it has waited", async || waited().await > wait.as_secs_f64()).await;
    }

    /// With the counts of requests, late ones and slow ones.
    async fn expect(&self, expected: [u32; 3]) -> Outcomes {
        eventually("all have ended", async || self.gateway.is_empty("chat").await).await;
        let outcomes = self.gateway.held("chat").await.counters.unwrap().outcomes;
        assert_eq!([outcomes.requests, outcomes.late, outcomes.slow], expected.map(f64::from));
        outcomes
    }
}

/// Lets the time that is under test go by.
async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
}

/// Who is served first, of a request that has waited for `wait` and one that has just come.
async fn first_served(objective: Option<Value>, wait: Duration) -> String {
    let mut bench = Bench::start(chat(objective)).await;
    let mut fillers = bench.fill().await;
    let old = bench.ask("old", false);
    bench.wait_until_held_for(wait).await;
    let new = bench.ask("new", false);
    bench.gateway.wait_until_holding("chat", 2).await;

    fillers.pop().unwrap().reply(200, "{}");
    let first = bench.engine.call().await;
    let user = serde_json::from_slice::<Value>(&first.body).unwrap()["user"].take();
    fillers.into_iter().chain([first]).for_each(|call| call.reply(200, "{}"));
    bench.engine.call().await.reply(200, "{}");
    for answer in [old, new] {
        assert_eq!(answer.await.unwrap().status(), 200);
    }
    user.as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_late_request_steps_aside_for_one_that_is_on_time_and_is_still_served() {
    assert_eq!(first_served(Some(json!({})), DEADLINE).await, "new");
}

#[tokio::test]
async fn a_late_request_goes_to_the_front_after_max_late_wait() {
    let objective = json!({"maxLateWait": "3s"});
    assert_eq!(first_served(Some(objective), Duration::from_secs(3)).await, "old");
}

#[tokio::test]
async fn without_an_objective_or_with_no_late_wait_requests_go_in_order_of_arrival() {
    let no_wait = json!({"maxLateWait": "0s"});
    let firsts = tokio::join!(first_served(None, DEADLINE), first_served(Some(no_wait), DEADLINE));
    assert_eq!(firsts, ("old".to_owned(), "old".to_owned()));
}

#[tokio::test]
async fn a_stream_is_timed_to_its_first_token_and_not_to_a_keep_alive() {
    let mut bench = Bench::start(chat(Some(json!({})))).await;
    for (first, late) in [(TOKEN, 0), (": keep-alive data: \n\n", 1)] {
        let answer = bench.ask("", true);
        let stream = bench.engine.call().await.stream();
        stream.send(first);
        if first == TOKEN {
            eventually("the token is there", async || answer.is_finished()).await;
        }
        pass(DEADLINE).await;
        [TOKEN, DONE].into_iter().for_each(|piece| stream.send(piece));
        drop(stream);
        assert_eq!(answer.await.unwrap().text().await.unwrap(), [first, TOKEN, DONE].concat());
        bench.expect([1 + late, late, 0]).await;
    }
    assert!(bench.gateway.load().await.counts_outcomes);
}

#[tokio::test]
async fn a_long_answer_that_is_not_streamed_is_late_only_if_its_prefill_would_be() {
    let mut bench = Bench::start(chat(Some(json!({})))).await;
    for late in [0, 1] {
        let _answer = bench.ask("", false);
        let call = bench.engine.call().await;
        pass(DEADLINE).await;
        call.reply(200, r#"{"usage": {"completion_tokens": 900}}"#);
        let outcomes = bench.expect([1 + late, late, 0]).await;
        assert_eq!(outcomes.unavoidable, f64::from(late));

        // At this price the prompt takes 5 s. The second Model shows that the change has arrived.
        let mut priced = chat(Some(json!({})));
        priced["status"] =
            json!({"servedNames": ["chat"], "learned": {"prefillTokenSeconds": 0.05}});
        bench.cluster.apply(priced);
        bench.cluster.apply(model("marker"));
        let marker = async || bench.gateway.get("/v1/models/marker").send().await.unwrap();
        eventually("the price is known", async || marker().await.status() == 200).await;
    }
}

#[tokio::test]
async fn the_pace_of_an_answer_follows_from_its_usage_or_else_its_events() {
    let mut bench = Bench::start(chat(Some(json!({"timePerOutputToken": "10ms"})))).await;
    let usage = "data: {\"usage\": {\"completion_tokens\": 100000}}\n\n";
    for (last, expected) in [(usage, [1, 0, 0]), (TOKEN, [2, 0, 1])] {
        let answer = bench.ask("", true);
        let stream = bench.engine.call().await.stream();
        (0..20).for_each(|_| stream.send(TOKEN));
        let answer = answer.await.unwrap();
        pass(Duration::from_millis(400)).await;
        [last, DONE].into_iter().for_each(|piece| stream.send(piece));
        drop(stream);
        answer.text().await.unwrap();
        bench.expect(expected).await;
    }
}

#[tokio::test]
async fn refusals_and_clients_that_leave_late_are_misses_and_other_failures_are_not_judged() {
    let mut bench = Bench::start(chat(Some(json!({})))).await;
    let _invalid = bench.ask("", true);
    bench.engine.call().await.reply(400, "{}");
    bench.expect([0, 0, 0]).await;
    for (patience, misses) in [(Duration::ZERO, 0), (DEADLINE, 1)] {
        let answer = bench.ask("", true);
        let call = bench.engine.call().await;
        pass(patience).await;
        answer.abort();
        call.abandoned().await;
        bench.expect([misses, misses, 0]).await;
    }

    let flags = "--max-queue-tokens 1 --max-queue-wait 3s";
    let cluster = FakeCluster::with([chat(Some(json!({})))]).await;
    bench.gateway = Gateway::start(&cluster, flags).await;
    let held = bench.ask("", true);
    bench.gateway.wait_until_holding("chat", 1).await;
    assert_eq!(bench.ask("", true).await.unwrap().status(), 429);
    assert_eq!(held.await.unwrap().status(), 503);
    bench.expect([2, 2, 0]).await;
}
