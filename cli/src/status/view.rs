//! Fleets as text. A gauge that the operator could not read is shown as unknown, never as 0.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::{
    AutoscalerCondition, ConditionType, ModelStatus, PAUSED_REPLICAS_ANNOTATION, Reason, Scalable,
    Scale,
};

use crate::table::{cells, printable, table};

const ATTAINMENT_COLUMN: usize = 4;

/// A table of the Models and one of the Autoscalers, and under each whatever needs attention.
pub(super) fn fleet(fleets: &[Scalable], with_namespace: bool, now: Timestamp) -> String {
    let kinds = fleets.chunk_by(|a, b| a.kind() == b.kind());
    kinds.map(|fleets| of_one_kind(fleets, with_namespace, now)).collect::<Vec<_>>().join("\n")
}

fn of_one_kind(models: &[Scalable], with_namespace: bool, now: Timestamp) -> String {
    let kind = models[0].kind().to_uppercase();
    let mut rows =
        vec![cells([&kind, "READY", "IN QUEUE", "IN BATCH", "ATTAINMENT", "LAST SCALE"])];
    let mut troubles = String::new();
    for model in models {
        let name = if with_namespace { model.key().to_string() } else { model.key().name };
        let status = model.status().cloned().unwrap_or_default();
        for condition in status.conditions.iter().filter(|condition| is_trouble(condition)) {
            let Condition { type_, status, message, .. } = condition;
            troubles += &printable(&format!("{name}: {type_}={status}: {message}"));
            troubles.push('\n');
        }
        let last_scale = status.last_scale.as_ref().map(|scale| decision(scale, now).join("  "));
        rows.push(vec![
            name,
            match only_observes(&status) {
                true => {
                    format!("{}, recommends {}", status.ready_replicas, status.desired_replicas)
                }
                false => format!("{}/{}", status.ready_replicas, status.desired_replicas),
            },
            gauge(status.tokens_in_queue),
            gauge(status.tokens_in_batch),
            model.objective().map_or("-".to_owned(), |objective| {
                format!("{} (target {})", attainment(&status), objective.attainment)
            }),
            last_scale.unwrap_or_else(|| "never".to_owned()),
        ]);
    }
    if models.iter().all(|model| model.objective().is_none()) {
        rows.iter_mut().for_each(|row| drop(row.remove(ATTAINMENT_COLUMN)));
    }
    let gap = if troubles.is_empty() { "" } else { "\n" };
    table(&rows, "") + gap + &troubles
}

pub(super) fn detail(model: Scalable, now: Timestamp) -> String {
    let what = match model {
        Scalable::Model(model) => cells(["Source", &model.spec.source]),
        Scalable::Autoscaler(autoscaler) => {
            let (target, mode) = (&autoscaler.spec.scale_target_ref, autoscaler.spec.mode);
            cells(["Target", &format!("{target}, in mode {mode:?}")])
        }
    };
    let mut facts = vec![cells([model.kind(), &model.key().to_string()]), what];
    let Some(status) = model.status() else {
        return table(&facts, "")
            + "\nIt has no status yet. Is the operator running? With the chart's \
                autoscalers.observeOnly it runs no Model.\n";
    };
    let known = status_facts(model, status).into_iter();
    facts.extend(known.filter_map(|(name, fact)| Some(vec![name.to_owned(), fact?])));

    let condition = |c: &Condition| {
        cells([&c.type_, &c.status, &ago(&c.last_transition_time, now), &c.message])
    };
    let scales = if status.recent_scales.is_empty() {
        status.last_scale.as_slice()
    } else {
        &status.recent_scales
    };
    let sections: [(_, Vec<_>); 2] = [
        ("Conditions", status.conditions.iter().map(condition).collect()),
        ("Last decisions", scales.iter().map(|scale| decision(scale, now)).collect()),
    ];
    let mut text = table(&facts, "");
    for (title, rows) in sections.iter().filter(|(_, rows)| !rows.is_empty()) {
        text += &format!("\n{title}\n{}", table(rows, "  "));
    }
    text
}

fn status_facts(model: Scalable, status: &ModelStatus) -> [(&'static str, Option<String>); 9] {
    let ModelStatus { ready_replicas, desired_replicas, updated_replicas, .. } = status;
    let replicas = match only_observes(status) {
        true => format!(
            "{ready_replicas} ready of {}; Weir recommends {desired_replicas}",
            status.replicas
        ),
        false => format!(
            "{ready_replicas} ready of {desired_replicas} desired, {updated_replicas} up to date"
        ),
    };
    let scaling = match (model.annotation(PAUSED_REPLICAS_ANNOTATION), model.autoscaling(), model) {
        (Some(count), ..) => Some(format!("paused at {count}")),
        (_, Some(range), _) => {
            Some(format!("from {} to {}", range.min_replicas, range.max_replicas))
        }
        (.., Scalable::Model(model)) => Some(format!("fixed at {}", model.spec.replicas)),
        _ => None,
    };
    let [queue, batch, capacity] =
        [status.tokens_in_queue, status.tokens_in_batch, status.token_capacity].map(gauge);
    let objective = model.objective().map(ToString::to_string);
    let schedule = status.scheduled_replicas.map(|count| format!("at least {count}, in force now"));
    let is_stale = status.observed_generation < model.metadata().generation;
    [
        ("Served as", Some(status.served_names.join(", ")).filter(|names| !names.is_empty())),
        ("URL", status.url.clone()),
        ("Replicas", Some(replicas)),
        ("Scaling", scaling),
        ("Schedule", schedule),
        ("Objective", objective.map(|text| format!("{text}; attainment {}", attainment(status)))),
        ("Tokens", Some(format!("{queue} in queue, {batch} in batch, capacity {capacity}"))),
        ("Cold start", cold_start(status)),
        ("Note", is_stale.then(|| "the operator has not yet seen the latest spec".to_owned())),
    ]
}

fn only_observes(status: &ModelStatus) -> bool {
    let active = status.condition_named(AutoscalerCondition::ScalingActive.as_str());
    active.is_some_and(|active| active.status == "False") && status.selector.is_some()
}

fn attainment(status: &ModelStatus) -> &str {
    status.objective.as_ref().and_then(|it| it.attainment.as_deref()).unwrap_or("unknown")
}

/// It leads with the figure that the reasons quote, which follows the slower of the recent starts.
fn cold_start(status: &ModelStatus) -> Option<String> {
    let loading = status.model_load_seconds.map(|s| format!(", of which {s:.1} s load the model"));
    let loading = loading.unwrap_or_default();
    Some(match (status.planned_cold_start_seconds(), status.cold_start_seconds) {
        (Some(planned), Some(newest)) if planned != newest => {
            format!("{planned:.1} s; the newest replica took {newest:.1} s{loading}")
        }
        (planned, newest) => format!("{:.1} s{loading}", planned.or(newest)?),
    })
}

fn is_trouble(condition: &Condition) -> bool {
    let bad_when_true = [ConditionType::ScalingLimited, ConditionType::Degraded];
    let bad = if bad_when_true.iter().any(|kind| kind.as_str() == condition.type_) {
        "True"
    } else {
        "False"
    };
    // These degrade nothing, but what runs is not what was asked for.
    let warnings =
        [Reason::ReplicasIgnored, Reason::NodeDraining, Reason::RolloutWaiting, Reason::NoGateway];
    condition.status == bad && condition.reason != "Observing"
        || warnings.iter().any(|reason| reason.as_str() == condition.reason)
}

fn decision(scale: &Scale, now: Timestamp) -> Vec<String> {
    vec![ago(&scale.time, now), format!("{} → {}", scale.from, scale.to), scale.reason.clone()]
}

fn gauge(value: Option<i64>) -> String {
    value.map_or_else(|| "unknown".to_owned(), |value| value.to_string())
}

fn ago(time: &Time, now: Timestamp) -> String {
    match (now.as_second() - time.0.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7_200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3_600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use weir_crds::{Autoscaler, Model};

    use super::*;

    fn fleet(models: &[Model], with_namespace: bool, now: Timestamp) -> String {
        super::fleet(&models.iter().map(Scalable::Model).collect::<Vec<_>>(), with_namespace, now)
    }

    fn detail(model: &Model, now: Timestamp) -> String {
        super::detail(Scalable::Model(model), now)
    }

    fn now() -> Timestamp {
        "2026-01-01T01:00:00Z".parse().unwrap()
    }

    fn chat() -> Model {
        let condition = |kind, status, message| {
            json!({"type": kind, "status": status, "reason": "R", "message": message,
                   "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let scale =
            json!({"time": "2026-01-01T00:59:30Z", "from": 1, "to": 3, "reason": "9000 wait"});
        serde_json::from_value(json!({
            "metadata": {"name": "chat", "namespace": "team"},
            "spec": {"source": "hf://a/b", "autoscaling": {"maxReplicas": 3}},
            "status": {
                "readyReplicas": 2, "desiredReplicas": 3, "updatedReplicas": 3, "tokensInQueue": 9000,
                "coldStartSeconds": 12.0, "modelLoadSeconds": 4.0, "lastScale": scale,
                "conditions": [
                    condition("Ready", "True", "2 take requests"),
                    condition("ScalingLimited", "True", "demand asks\u{1b}for 5"),
                ],
            },
        }))
        .unwrap()
    }

    #[test]
    fn the_fleet_shows_each_queue_the_last_reason_and_only_the_conditions_in_trouble() {
        let expected = "\
MODEL      READY  IN QUEUE  IN BATCH  LAST SCALE
team/chat  2/3    9000      unknown   30s ago  1 → 3  9000 wait

team/chat: ScalingLimited=True: demand asks for 5
";
        assert_eq!(fleet(&[chat()], true, now()), expected);
    }

    #[test]
    fn one_model_is_shown_with_its_conditions_and_decisions() {
        let expected = "\
Model       team/chat
Source      hf://a/b
Replicas    2 ready of 3 desired, 3 up to date
Scaling     from 1 to 3
Tokens      9000 in queue, unknown in batch, capacity unknown
Cold start  12.0 s, of which 4.0 s load the model

Conditions
  Ready           True  60m ago  2 take requests
  ScalingLimited  True  60m ago  demand asks for 5

Last decisions
  30s ago  1 → 3  9000 wait
";
        assert_eq!(detail(&chat(), now()), expected);
    }

    #[test]
    fn an_objective_is_shown_with_its_attainment_and_a_schedule_while_it_is_in_force() {
        let mut model = json!(chat());
        model["spec"]["autoscaling"]["objective"] =
            json!({"timeToFirstToken": "5s", "timePerOutputToken": "80ms"});
        model["status"]["objective"] = json!({"attainment": "99.42%"});
        model["status"]["scheduledReplicas"] = 3.into();
        let model: Model = serde_json::from_value(model).unwrap();
        let expected = "\
Schedule    at least 3, in force now
Objective   99% with a first token within 5s and at most 80ms per output token; attainment 99.42%
";
        assert!(detail(&model, now()).contains(expected), "{}", detail(&model, now()));
        let expected = "\
MODEL  READY  IN QUEUE  IN BATCH  ATTAINMENT           LAST SCALE
chat   2/3    9000      unknown   99.42% (target 99%)  30s ago  1 → 3  9000 wait
chat   2/3    9000      unknown   -                    30s ago  1 → 3  9000 wait
";
        assert!(fleet(&[model, chat()], false, now()).starts_with(expected));
    }

    #[test]
    fn the_cold_start_shown_is_the_one_that_the_reasons_quote() {
        let mut model = chat();
        model.status.as_mut().unwrap().learned = Some(json!({"coldStartSeconds": 18}));
        let expected = "Cold start  18.0 s; the newest replica took 12.0 s, of which 4.0 s load";
        assert!(detail(&model, now()).contains(expected), "{}", detail(&model, now()));
    }

    #[test]
    fn an_autoscaler_that_observes_shows_its_recommendation_and_is_in_no_trouble() {
        let observing = json!({"type": "ScalingActive", "status": "False", "reason": "Observing",
                               "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let autoscaler: Autoscaler = serde_json::from_value(json!({
            "metadata": {"name": "own", "namespace": "team"},
            "spec": {"scaleTargetRef": {"name": "vllm"}, "autoscaling": {"maxReplicas": 8}},
            "status": {"replicas": 6, "readyReplicas": 6, "desiredReplicas": 2, "selector": "a=b",
                       "conditions": [observing]},
        }))
        .unwrap();
        let (model, autoscaler) = (chat(), Scalable::Autoscaler(&autoscaler));
        let expected = "
AUTOSCALER  READY            IN QUEUE  IN BATCH  LAST SCALE
own         6, recommends 2  unknown   unknown   never
";
        let both = super::fleet(&[Scalable::Model(&model), autoscaler], false, now());
        assert!(both.starts_with("MODEL") && both.ends_with(expected), "{both}");
        let expected = "\
Autoscaler  team/own
Target      Deployment vllm, in mode Observe
Replicas    6 ready of 6; Weir recommends 2
";
        assert!(super::detail(autoscaler, now()).starts_with(expected));
    }

    #[test]
    fn the_fleet_shows_a_warning_that_degrades_nothing() {
        let mut model = chat();
        let ignored = &mut model.status.as_mut().unwrap().conditions[1];
        (ignored.type_, ignored.status) = ("Degraded".into(), "False".into());
        ignored.reason = Reason::ReplicasIgnored.to_string();
        assert!(fleet(&[model], true, now()).contains("team/chat: Degraded=False"));
    }

    #[test]
    fn a_model_without_a_status_points_at_the_operator() {
        assert!(
            detail(&Model { status: None, ..chat() }, now()).contains("Is the operator running?")
        );
    }
}
