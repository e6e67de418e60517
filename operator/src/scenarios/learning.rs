use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::Reason;
use weir_policy::Learned;

use super::released::assert_keeps;
use super::scaling::autoscaled;
use super::world::{COLD_START, World};
use crate::cluster::{Phase, Pod};

/// What an old pod and a new one take for a prompt token.
const OLD_PRICE: f64 = 1e-4;
const NEW_PRICE: f64 = 1e-3;

fn other_source(min: u32) -> Value {
    let mut spec = autoscaled(min, 2);
    spec["source"] = "hf://owner/larger".into();
    spec
}

/// Two replicas that have served for a minute, and their names. New pods take twice as long.
fn taught() -> (World, Vec<String>) {
    let mut world = World::serving(autoscaled(2, 2));
    let old = world.pods("m", Pod::is_ready);
    serve(&mut world, &old, 60);
    world.cold_start = 2 * COLD_START;
    assert_learned(&world, Some(OLD_PRICE), COLD_START);
    (world, old)
}

/// Keeps every pod that has started busy with prompts.
fn serve(world: &mut World, old: &[String], seconds: u64) {
    for _ in 0..seconds {
        for pod in world.pods("m", |pod| pod.is_ready() || pod.is_draining()) {
            let price = if old.contains(&pod) { OLD_PRICE } else { NEW_PRICE };
            let reading = world.reading(&pod);
            reading.requests_running = 1.0;
            reading.served.prompt_tokens += 1.0 / price;
            let cost = reading.cost.get_or_insert_default();
            cost.busy_seconds += 1.0;
            cost.steps += 1.0 / price / 2048.0;
        }
        world.run(1);
    }
}

fn serve_until(world: &mut World, old: &[String], done: impl Fn(&World) -> bool) {
    while !done(world) {
        assert!(world.second < 3600, "the rollout is stuck");
        serve(world, old, 1);
    }
}

#[track_caller]
fn assert_learned(world: &World, price: Option<f64>, cold_start: u64) {
    let learned = world.status("m").learned.as_ref().unwrap();
    assert_eq!(learned["coldStartSeconds"], cold_start as f64, "{learned}");
    match (learned["prefillTokenSeconds"].as_f64(), price) {
        (Some(got), Some(price)) => assert!((got / price - 1.0).abs() < 0.1, "{learned}"),
        (got, price) => assert_eq!(got, price, "{learned}"),
    }
}

#[test]
fn after_a_rollout_prices_and_cold_start_are_those_of_the_new_pods_alone() {
    let (mut world, old) = taught();
    // Faster, since the plan follows the slow starts and would hide an old one that is kept.
    world.cold_start = COLD_START / 2;
    world.apply("m", other_source(2));
    serve_until(&mut world, &old, |world| {
        world.pods("m", |pod| old.contains(&pod.name)).is_empty()
    });
    serve(&mut world, &old, 31);
    assert_learned(&world, Some(NEW_PRICE), COLD_START / 2);
}

#[test]
fn the_old_cold_start_stands_until_the_last_old_pod_has_finished_its_requests() {
    let (mut world, old) = taught();
    world.apply("m", other_source(2));
    serve_until(&mut world, &old, |world| {
        world.status("m").updated_replicas == 2
            && world.pods("m", Pod::is_draining).iter().any(|pod| *pod == old[1])
    });
    serve(&mut world, &old, 2);
    assert_eq!(world.status("m").learned.as_ref().unwrap()["coldStartSeconds"], COLD_START as f64);

    world.reading(&old[1]).requests_running = 0.0;
    world.run(31);
    assert_learned(&world, None, 2 * COLD_START);
}

#[test]
fn an_operator_that_restarts_at_any_moment_of_a_rollout_still_starts_afresh() {
    for restart_at in (0..120).step_by(3) {
        let (mut world, _) = taught();
        world
            .sidecars
            .values_mut()
            .flatten()
            .for_each(|load| load.reading.as_mut().unwrap().requests_running = 0.0);
        world.apply("m", other_source(2));
        world.run(restart_at);
        world.restart_operator(&[]);
        world.run(150);
        assert_learned(&world, None, 2 * COLD_START);
    }
}

#[test]
fn an_upgrade_and_a_change_of_spec_that_leaves_the_pods_alone_forget_nothing() {
    let (mut world, _) = taught();
    world.restart_operator(&["--image-tag=next"]);
    world.apply("m", autoscaled(2, 5));
    world.run(60);
    assert_learned(&world, Some(OLD_PRICE), COLD_START);
}

#[test]
fn a_rollout_that_fails_and_is_undone_forgets_nothing() {
    let (mut world, _) = taught();
    world.fate =
        Some(Phase::Failing { reason: Reason::EngineFailed, cause: "no such model".into() });
    for spec in [other_source(2), autoscaled(2, 2)] {
        world.apply("m", spec);
        world.run(60);
        assert_learned(&world, Some(OLD_PRICE), COLD_START);
    }
}

#[test]
fn a_rollout_that_is_undone_halfway_leaves_nothing_that_its_pods_taught() {
    let (mut world, old) = taught();
    world.apply("m", other_source(2));
    serve(&mut world, &old, 3 * COLD_START);
    world.apply("m", autoscaled(2, 2));
    world.sidecars.clear();
    world.cold_start = COLD_START;
    world.run(150);
    assert_learned(&world, None, COLD_START);
}

#[test]
fn a_model_that_changes_at_zero_replicas_does_not_wake_on_the_old_prices() {
    let (mut world, _) = taught();
    world.sidecars.clear();
    world.apply("m", autoscaled(0, 2));
    world.run_until("resting at zero", |world| world.pods("m", |_| true).is_empty());
    assert_learned(&world, Some(OLD_PRICE), COLD_START);
    world.apply("m", other_source(0));
    world.run(31);
    let kept = Learned::deserialize(world.status("m").learned.as_ref().unwrap()).unwrap();
    assert!(kept.history.is_some(), "the traffic is the same");
    assert_eq!(Learned { history: None, ..kept }, Learned::default());
}

#[test]
fn status_follows_all_that_is_learned_with_a_write_every_thirty_seconds() {
    let (mut world, _) = taught();
    world.writes.clear();
    for price_change in 0..10 {
        let cheap = if price_change % 2 == 0 { Vec::new() } else { world.pods("m", Pod::is_ready) };
        serve(&mut world, &cheap, 60);
    }
    // A change of a condition is written at once, and may add one.
    assert!((20..=21).contains(&world.count_writes("status")));

    let mut stored = world.status("m").learned.clone().unwrap();
    let opened = json!(Learned::deserialize(&stored).unwrap());
    stored.as_object_mut().unwrap().remove("template");
    assert_keeps(&opened, &stored);
}
