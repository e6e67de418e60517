//! The world's clock starts on a Friday at 08:00 UTC.

use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, ScalingLimited};

use super::scaling::autoscaled;
use super::world::World;
use crate::cluster::Pod;

const START: u64 = 30 * 60;
const END: u64 = 40 * 60;

/// Asks for `replicas` from `START` to `END`.
fn scheduled(min: u32, replicas: u32) -> Value {
    let mut spec = autoscaled(min, 8);
    spec["autoscaling"]["provisionTimeout"] = "15m".into();
    spec["autoscaling"]["schedules"] = json!([{
        "days": ["Fri"], "start": "09:30", "end": "09:40", "timeZone": "Europe/Berlin",
        "minReplicas": replicas,
    }]);
    spec
}

fn run_to(world: &mut World, second: u64) {
    world.run(second - world.second);
}

#[test]
fn scheduled_replicas_are_ready_at_the_start_and_leave_after_the_end_even_from_zero() {
    for min in [0, 1] {
        let mut world = World::new(&[]);
        world.cold_start = 480;
        world.apply("m", scheduled(min, 6));
        run_to(&mut world, START - 600);
        assert_eq!((world.size("m"), world.status("m").scheduled_replicas), (min.into(), None));
        run_to(&mut world, START);
        assert_eq!(world.pods("m", Pod::is_ready).len(), 6);
        assert_eq!(world.status("m").scheduled_replicas, Some(6));
        let events = r#"{direction="up",model="m",namespace="team",reason="Schedule"} 1"#;
        assert!(world.metrics.registry.render().contains(events));

        run_to(&mut world, END - 1);
        assert_eq!(world.size("m"), 6);
        world.run_until("the usual minimum", |world| world.size("m") == u64::from(min));
        assert_eq!(world.status("m").scheduled_replicas, None);
    }
}

#[test]
fn a_start_that_is_quicker_than_assumed_does_not_undo_the_schedule() {
    let mut world = World::new(&[]);
    world.cold_start = 2;
    world.run(START - 70);
    world.apply("m", scheduled(0, 3));
    while world.second < START {
        world.run(1);
        assert_eq!(world.status("m").scheduled_replicas, Some(3));
    }
}

#[test]
fn a_pause_overrules_a_schedule() {
    let mut world = World::serving(scheduled(1, 6));
    world.pause("m", Some("2"));
    run_to(&mut world, START);
    assert_eq!(world.size("m"), 2);
    world.pause("m", None);
    world.run(1);
    assert_eq!(world.size("m"), 6);
}

#[test]
fn a_schedule_is_a_minimum_within_the_gpu_budget_and_never_beyond_it() {
    let mut world = World::new(&["--gpu-budget=default=4"]);
    let (mut spec, mut busy) = (scheduled(1, 6), autoscaled(1, 8));
    (spec["gpus"], busy["gpus"], busy["budgetPriority"]) = (1.into(), 1.into(), 10.into());
    world.apply("busy", busy);
    world.apply("m", spec);
    world.hold("busy", 5e6);
    run_to(&mut world, START - 300);
    assert_eq!((world.size("m"), world.size("busy")), (1, 3));
    run_to(&mut world, START + 60);
    assert_eq!((world.size("m"), world.size("busy")), (3, 1));
    world.expect("m", ScalingLimited, "True/GpuBudget", "asks for 6 replicas");
}

#[test]
fn a_bad_zone_or_a_minimum_over_the_maximum_is_reported_and_stops_nothing_else() {
    let mut spec = scheduled(1, 20);
    let bad = json!({"start": "00:00", "end": "24:00", "timeZone": "Berlin", "minReplicas": 2});
    spec["autoscaling"]["schedules"].as_array_mut().unwrap().push(bad);
    let mut world = World::serving(spec);
    let fault = "True/InvalidSchedule";
    world.expect("m", Degraded, fault, "[0] asks for 20 replicas, and maxReplicas allows 8");
    world.expect("m", Degraded, fault, r#"[1] is ignored: "Berlin" is not a time zone"#);
    assert_eq!(world.size("m"), 1);
    run_to(&mut world, START);
    assert_eq!(world.size("m"), 8);

    world.apply("m", scheduled(1, 6));
    world.run(1);
    world.expect("m", Degraded, "False/Healthy", "");
}
