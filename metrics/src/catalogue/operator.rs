//! The operator's metrics. `namespace` and `model` name the Model.

use super::Unit::{Count, Ratio, Replicas, Seconds, Tokens};
use super::{Spec, metrics};

const MODEL: &[&str] = &["namespace", "model"];

metrics! {
    labels: &[];

    TOKENS_IN_QUEUE = Spec::gauge("weir_model_tokens_in_queue", Tokens,
        "The fleet's queue, by where it waits: gateway or engine.")
        .labelled(&["namespace", "model", "location"]);
    TARGET_TOKENS_IN_QUEUE = Spec::gauge("weir_model_target_tokens_in_queue", Tokens,
        "The queue that one replica may have, as set or as follows from the objective or maxQueueDelay.").labelled(MODEL);
    REPLICAS = Spec::gauge("weir_model_replicas", Replicas,
        "Pods by state: ready, starting, unschedulable, failing or draining.")
        .labelled(&["namespace", "model", "state"]);
    DESIRED_REPLICAS = Spec::gauge("weir_model_desired_replicas", Replicas,
        "The size that the operator last decided.").labelled(MODEL);
    SCALE_EVENTS = Spec::counter("weir_model_scale_events_total", Count,
        "Changes of size, by direction (up or down) and reason.")
        .labelled(&["namespace", "model", "direction", "reason"]);
    COLD_START = Spec::gauge("weir_model_cold_start_seconds", Seconds,
        "The time from pod creation to Ready that the autoscaler plans on.").labelled(MODEL);
    ATTAINMENT = Spec::gauge("weir_model_objective_attainment", Ratio,
        "The share of requests that met the Model's objective, over about six hours of traffic.")
        .labelled(MODEL);
    TARGET_ATTAINMENT = Spec::gauge("weir_model_objective_target_attainment", Ratio,
        "The share of requests that must meet the Model's objective.").labelled(MODEL);
    CONDITION = Spec::gauge("weir_model_condition", Count,
        "1 while a condition of the Model is True and 0 while it is False; absent while Unknown.")
        .labelled(&["namespace", "model", "condition"]);
    ERRORS = Spec::counter("weir_operator_errors_total", Count,
        "Failed calls to the API server, by action.").labelled(&["action"]);
    LEADER = Spec::gauge("weir_operator_leader", Count,
        "1 on the replica that holds the Lease, which alone reports on Models.");
    POLLS = Spec::counter("weir_operator_polls_total", Count,
        "Reads of a sidecar's or a gateway's /load, by outcome: answered or failed.")
        .labelled(&["outcome"]);
    DECISIONS = Spec::counter("weir_operator_decisions_total", Count,
        "Decisions on a Model's size, whether or not they changed it.");
    DECISION_INTERVAL = Spec::histogram("weir_operator_decision_interval_seconds", Seconds,
        &[1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0],
        "The time between two rounds of decisions. A round decides every Model.");
}
