//! What is kept in the Model's status, and what a restart makes of it.

use serde_json::{Value, json};
use weir_policy::{Learned, Objective, Outcomes, Scaler};

use crate::script::{Script, seconds};

/// An hour of changing demand and many misses, so that no number in the status is a round one.
fn experienced() -> Script {
    let mut script = Script::settled(3.6, true);
    script.settings.objective = Some(Objective::new(seconds(5)));
    for second in 0..3600 {
        script.demand = Some(3.3 + 0.3 * (f64::from(second) / 50.0).sin());
        let outcomes = Outcomes { requests: 19.0, late: 17.0, slow: 0.0, unavoidable: 1.0 };
        script.scaler.record_outcomes(outcomes);
        script.run_with_starts(1);
    }
    script
}

fn through_json(learned: Learned) -> Learned {
    serde_json::from_str(&serde_json::to_string(&learned).unwrap()).unwrap()
}

#[test]
fn the_status_holds_what_was_learned_in_under_1500_bytes() {
    let learned = experienced().scaler.learned();
    let text = serde_json::to_string(&learned).unwrap();
    assert!(learned.history.is_some() && text.len() < 1500, "{} bytes: {text}", text.len());
}

#[test]
fn a_restart_from_json_keeps_the_attainment_and_the_margin_that_misses_bought() {
    let mut script = experienced();
    let (objective, learned) = (script.settings.objective.unwrap(), script.scaler.learned());
    let (size, share) = (script.size(), script.scaler.attainment(&objective).share.unwrap());

    script.scaler = Scaler::new(through_json(learned));
    assert!((script.scaler.attainment(&objective).share.unwrap() - share).abs() < 1e-9);
    assert_eq!(script.run(600), [size; 600]);

    script.scaler = Scaler::new(Learned { history: None, ..learned });
    assert!(script.run(600)[599] < size);
}

#[test]
fn a_history_that_is_read_from_json_is_written_back_the_same() {
    let written = serde_json::to_value(experienced().scaler.learned()).unwrap();
    let scaler = Scaler::new(serde_json::from_value(written.clone()).unwrap());
    assert_eq!(serde_json::to_value(scaler.learned()).unwrap()["history"], written["history"]);
}

#[test]
fn nothing_in_the_status_changes_while_a_model_with_an_objective_is_idle() {
    for min_replicas in [0, 1] {
        let mut script = experienced();
        (script.demand, script.settings.min_replicas) = (Some(0.0), min_replicas);
        script.run(5);
        let objective = script.settings.objective.unwrap();
        let status = |scaler: &Scaler| (scaler.learned(), scaler.attainment(&objective));
        let before = status(&script.scaler);
        for _ in 0..7200 {
            script.tick();
            assert_eq!(status(&script.scaler), before);
        }
        assert_eq!(script.size(), min_replicas);
    }
}

#[test]
fn a_corrupt_history_is_ignored_and_the_prices_beside_it_are_kept() {
    let learned = experienced().scaler.learned();
    for (field, nonsense) in [
        ("record/seconds", json!(-1)),
        ("record/highestDemand", json!(1e300)),
        ("record/cost", json!([])),
        ("record/cost/0", json!("1 2 3")),
        ("record/late/1", json!(["many"; 20].join(" "))),
        ("record/late/0", json!(["inf"; 20].join(" "))),
        ("feedback/debt", json!(1000)),
        ("feedback/debt", json!(-1000)),
        ("attainment/missed", json!(-5)),
    ] {
        let mut status: Value = serde_json::to_value(learned).unwrap();
        *status.pointer_mut(&format!("/history/{field}")).unwrap() = nonsense;
        let kept = Scaler::new(serde_json::from_value(status).unwrap()).learned();
        assert!(kept.history.is_none() && kept.decode_token_seconds.is_some(), "{field}");
    }
}

#[test]
fn a_status_without_a_history_is_read() {
    let learned: Learned = serde_json::from_str(r#"{"coldStartSeconds": 30}"#).unwrap();
    assert_eq!(learned, Learned { cold_start_seconds: Some(30.0), ..Learned::default() });
}
