# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: WeirModelNotReady waits, and spares the healthy Model
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="Ready"}'
        values: 0x20
      - series: 'weir_model_condition{namespace="ml", model="b", condition="Ready"}'
        values: 1x20
    alert_rule_test:
      - {alertname: WeirModelNotReady, eval_time: 14m, exp_alerts: []}
      - alertname: WeirModelNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a cannot serve; its Ready condition says why.

  - name: WeirObjectiveMissed waits, and spares a Model that recovers or has no verdict
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="ObjectiveMet"}'
        values: 0x40
      - series: 'weir_model_condition{namespace="ml", model="b", condition="ObjectiveMet"}'
        values: 0x20 1x20
      - series: 'weir_model_condition{namespace="ml", model="c", condition="ObjectiveMet"}'
        values: 0x20 stale
    alert_rule_test:
      - {alertname: WeirObjectiveMissed, eval_time: 29m, exp_alerts: []}
      - alertname: WeirObjectiveMissed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a misses its objective; ObjectiveMet says whether more replicas could help.

  - name: WeirScalingLimited waits, and spares the healthy Model
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="ScalingLimited"}'
        values: 1x20
      - series: 'weir_model_condition{namespace="ml", model="b", condition="ScalingLimited"}'
        values: 0x20
    alert_rule_test:
      - {alertname: WeirScalingLimited, eval_time: 14m, exp_alerts: []}
      - alertname: WeirScalingLimited
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a needs replicas that it cannot have.

  - name: WeirMetricsInvalid waits, and spares the healthy Model
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="MetricsValid"}'
        values: 0x20
      - series: 'weir_model_condition{namespace="ml", model="b", condition="MetricsValid"}'
        values: 1x20
    alert_rule_test:
      - {alertname: WeirMetricsInvalid, eval_time: 4m, exp_alerts: []}
      - alertname: WeirMetricsInvalid
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a lacks a metric that scaling needs, and will not shrink.

  - name: WeirDashboardsInvalid waits, and spares the healthy Model
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="DashboardsValid"}'
        values: 0x20
      - series: 'weir_model_condition{namespace="ml", model="b", condition="DashboardsValid"}'
        values: 1x20
    alert_rule_test:
      - {alertname: WeirDashboardsInvalid, eval_time: 14m, exp_alerts: []}
      - alertname: WeirDashboardsInvalid
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, model: a}
            exp_annotations:
              summary: A dashboard of ml/a queries what its engine does not export.

  - name: WeirModelDegraded waits, and spares the healthy Model
    interval: 1m
    input_series:
      - series: 'weir_model_condition{namespace="ml", model="a", condition="Degraded"}'
        values: 1x20
      - series: 'weir_model_condition{namespace="ml", model="b", condition="Degraded"}'
        values: 0x20
    alert_rule_test:
      - {alertname: WeirModelDegraded, eval_time: 4m, exp_alerts: []}
      - alertname: WeirModelDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a has a fault that replacing pods does not mend.

  - name: the queue is summed over where it waits, and neither flex work nor resting at zero is being behind
    interval: 1m
    input_series:
      - series: 'weir_model_tokens_in_queue{namespace="ml", model="a", location="gateway"}'
        values: 1500x20
      - series: 'weir_model_tokens_in_queue{namespace="ml", model="a", location="engine"}'
        values: 1500x20
      - series: 'weir_model_target_tokens_in_queue{namespace="ml", model="a"}'
        values: 1000x20
      - series: 'weir_model_replicas{namespace="ml", model="a", state="ready"}'
        values: 2x20
      - series: 'weir_model_tokens_in_queue{namespace="ml", model="b", location="gateway"}'
        values: 0x20
      - series: 'weir_model_target_tokens_in_queue{namespace="ml", model="b"}'
        values: 1000x20
      - series: 'weir_model_replicas{namespace="ml", model="b", state="ready"}'
        values: 0x20
      - series: 'weir_model_tokens_in_queue{namespace="ml", model="c", location="gateway"}'
        values: 9000x20
      - series: 'weir_gateway_flex_tokens_in_queue{namespace="ml", model="c"}'
        values: 8500x20
      - series: 'weir_model_target_tokens_in_queue{namespace="ml", model="c"}'
        values: 1000x20
      - series: 'weir_model_replicas{namespace="ml", model="c", state="ready"}'
        values: 1x20
    alert_rule_test:
      - {alertname: WeirQueueOverTarget, eval_time: 14m, exp_alerts: []}
      - alertname: WeirQueueOverTarget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a has been behind for longer than a cold start should take.

  - name: the first corrupted request is seen
    interval: 1m
    input_series:
      - series: 'vllm:corrupted_requests_total{namespace="ml", model="a", pod="a-1"}'
        values: 0 0 0 1 1
    alert_rule_test:
      - {alertname: WeirCorruptedRequests, eval_time: 2m, exp_alerts: []}
      - alertname: WeirCorruptedRequests
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a, pod: a-1}
            exp_annotations:
              summary: ml/a-1 ended requests whose logits held a NaN.

  - name: a few evictions are not thrashing
    interval: 1m
    input_series:
      - series: 'vllm:total_evicted_tokens_total{namespace="ml", model="a"}'
        values: 0+300x20
      - series: 'vllm:prompt_tokens_total{namespace="ml", model="a"}'
        values: 0+1000x20
      - series: 'vllm:generation_tokens_total{namespace="ml", model="a"}'
        values: 0+1000x20
      - series: 'vllm:total_evicted_tokens_total{namespace="ml", model="b"}'
        values: 0+100x20
      - series: 'vllm:prompt_tokens_total{namespace="ml", model="b"}'
        values: 0+1000x20
      - series: 'vllm:generation_tokens_total{namespace="ml", model="b"}'
        values: 0+1000x20
    alert_rule_test:
      - {alertname: WeirKvCacheThrashing, eval_time: 14m, exp_alerts: []}
      - alertname: WeirKvCacheThrashing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, model: a}
            exp_annotations:
              summary: ml/a computes over a tenth of its tokens twice.

  - name: the operator vanishes while pods go on
    interval: 1m
    input_series:
      - series: 'weir_sidecar_metrics_valid{namespace="ml", model="a"}'
        values: 1x20
      - series: 'weir_model_desired_replicas{namespace="ml", model="a"}'
        values: 1x9 stale
    alert_rule_test:
      - {alertname: WeirOperatorAbsent, eval_time: 9m, exp_alerts: []}
      - alertname: WeirOperatorAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Models are running and no operator reports on them, so nothing scales.
