# Prometheus rules for Weir. docs/monitoring.md gives each alert's remedy.
groups:
  - name: weir
    rules:
      - alert: WeirModelNotReady
        expr: max by (namespace, model) (weir_model_condition{condition="Ready"}) == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} cannot serve; its Ready condition says why."

      - alert: WeirQueueOverTarget
        expr: |
          sum by (namespace, model) (max by (namespace, model, location) (weir_model_tokens_in_queue))
            - (sum by (namespace, model) (weir_gateway_flex_tokens_in_queue)
              or 0 * max by (namespace, model) (weir_model_target_tokens_in_queue))
            > max by (namespace, model) (weir_model_target_tokens_in_queue)
              * max by (namespace, model) (weir_model_replicas{state="ready"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} has been behind for longer than a cold start should take."

      - alert: WeirObjectiveMissed
        expr: max by (namespace, model) (weir_model_condition{condition="ObjectiveMet"}) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} misses its objective; ObjectiveMet says whether more replicas could help."

      - alert: WeirScalingLimited
        expr: max by (namespace, model) (weir_model_condition{condition="ScalingLimited"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} needs replicas that it cannot have."

      - alert: WeirMetricsInvalid
        expr: max by (namespace, model) (weir_model_condition{condition="MetricsValid"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} lacks a metric that scaling needs, and will not shrink."

      - alert: WeirDashboardsInvalid
        expr: max by (namespace, model) (weir_model_condition{condition="DashboardsValid"}) == 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "A dashboard of {{ $labels.namespace }}/{{ $labels.model }} queries what its engine does not export."

      - alert: WeirModelDegraded
        expr: max by (namespace, model) (weir_model_condition{condition="Degraded"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} has a fault that replacing pods does not mend."

      - alert: WeirCorruptedRequests
        expr: sum by (namespace, model, pod) (increase(vllm:corrupted_requests_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} ended requests whose logits held a NaN."

      - alert: WeirKvCacheThrashing
        expr: |
          sum by (namespace, model) (rate(vllm:total_evicted_tokens_total[5m]))
            > 0.1 * sum by (namespace, model) (rate(vllm:prompt_tokens_total[5m]) + rate(vllm:generation_tokens_total[5m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} computes over a tenth of its tokens twice."

      - alert: WeirOperatorAbsent
        expr: count(weir_sidecar_metrics_valid) unless count(weir_model_desired_replicas)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Models are running and no operator reports on them, so nothing scales."
