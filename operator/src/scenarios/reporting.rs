use serde_json::json;
use weir_crds::ConditionType::{DashboardsValid, Degraded, MetricsValid};

use super::scaling::autoscaled;
use super::world::World;
use crate::cluster::Pod;

#[test]
fn idle_models_write_only_a_heartbeat_even_across_a_change_of_leader() {
    let mut world = World::serving(autoscaled(2, 4));
    world.apply("asleep", autoscaled(0, 4));
    world.apply("fixed", json!({}));
    world.run(600);
    world.writes.clear();
    world.run(300);
    world.restart_operator(&[]);
    world.run(300);
    assert_eq!((world.writes.len(), world.count_writes("status")), (3, 3));
}

#[test]
fn gauges_that_move_every_second_are_written_every_five() {
    let mut world = World::serving(json!({}));
    world.writes.clear();
    for tokens in 1..=60 {
        world.hold("m", tokens.into());
        world.run(1);
    }
    assert_eq!(world.count_writes("status"), 12);
}

#[test]
fn the_fleets_queue_is_the_gateways_plus_the_engines_and_metrics_keep_them_apart() {
    let mut world = World::serving(json!({"replicas": 2}));
    for pod in world.pods("m", Pod::is_ready) {
        world.reading(&pod).prefill_tokens_in_queue = 30.0;
        world.reading(&pod).decode_tokens_in_queue = 5.0;
    }
    world.hold("m", 400.0);
    world.run(6);
    assert_eq!(world.status("m").tokens_in_queue, Some(470));
    assert_eq!(world.status("m").token_capacity, Some(100_000));
    let metrics = world.metrics.registry.render();
    assert!(metrics.contains(r#"{location="gateway",model="m",namespace="team"} 400"#));
    assert!(metrics.contains(r#"{location="engine",model="m",namespace="team"} 70"#));
}

#[test]
fn a_deleted_model_leaves_no_series_behind() {
    let mut world = World::serving(autoscaled(1, 4));
    assert!(world.metrics.registry.render().contains(r#"model="m""#));
    world.entry("m").model = None;
    world.run(1);
    assert!(!world.metrics.registry.render().contains(r#"model="m""#));
}

#[test]
fn a_blank_panel_is_reported_and_leaves_scaling_alone() {
    let mut world = World::serving(json!({}));
    let pod = world.pods("m", Pod::is_ready).remove(0);
    world.reading(&pod);
    let load = world.sidecars.get_mut(&pod).unwrap().as_mut().unwrap();
    load.dashboard_faults = vec!["vllm:gpu_cache_usage_perc was renamed".into(), "é".repeat(900)];
    world.run(1);
    world.expect("m", DashboardsValid, "False/BrokenQueries", "gpu_cache_usage_perc");
    world.expect("m", MetricsValid, "True", "");
    assert!(world.events("BrokenQueries")[0].warning);
    world.sidecars.clear();
    world.run(1);
    world.expect("m", DashboardsValid, "True", "");
}

#[test]
fn the_loser_of_a_served_name_says_so_and_gets_it_when_the_winner_goes() {
    let mut world = World::serving(json!({}));
    world.apply("late", json!({"servedNames": ["m", "own"]}));
    world.run(2);
    world.expect("late", Degraded, "True/ServedNameTaken", "team/m");
    assert_eq!(world.status("late").served_names, ["own"]);
    world.entry("m").model = None;
    world.run(1);
    assert_eq!(world.status("late").served_names, ["m", "own"]);
}

#[test]
fn status_keeps_the_last_ten_changes_of_size_newest_first() {
    let mut world = World::serving(json!({}));
    for replicas in 2..=15 {
        world.apply("m", json!({"replicas": replicas}));
        world.run(1);
    }
    let sizes: Vec<_> = world.status("m").recent_scales.iter().map(|scale| scale.to).collect();
    assert_eq!(sizes, (6..=15).rev().collect::<Vec<_>>());
}
