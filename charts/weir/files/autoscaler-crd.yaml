# Generated from crds/src. To update: UPDATE_GOLDEN=1 cargo test -p weir-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: autoscalers.weir.dev
spec:
  group: weir.dev
  names:
    kind: Autoscaler
    plural: autoscalers
    shortNames:
    - wa
    singular: autoscaler
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.scaleTargetRef.name
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.desiredReplicas
      name: Desired
      type: integer
    - jsonPath: .status.tokensInQueue
      name: Tokens in queue
      type: integer
    - jsonPath: .status.conditions[?(@.type=="ScalingActive")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Recommends or sets the size of an inference workload that already runs.
        properties:
          spec:
            description: The workload to watch or to scale, and how many replicas it may have.
            properties:
              autoscaling:
                description: The limits and the objective, as in a Model.
                properties:
                  idleTimeout:
                    default: 15m
                    description: "With `minReplicas: 0`, how long a Ready fleet sits idle before it goes to zero."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                      rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                  maxQueueDelay:
                    description: How long a request may wait in the queue; 2s by default.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                      rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                  maxReplicas:
                    description: The most replicas.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  minReplicas:
                    default: 1
                    description: |-
                      The fewest replicas. With 0 an idle Model gives up its last pod, and a request to the
                      gateway wakes it.
                    format: int32
                    maximum: 10000.0
                    minimum: 0.0
                    type: integer
                  objective:
                    description: |-
                      What requests are promised. Weir measures how they fare, and runs the fewest replicas
                      that keep the promise. In place of `maxQueueDelay` and `targetTokensInQueue`.
                    nullable: true
                    properties:
                      attainment:
                        default: 99%
                        description: The share of requests that must meet the objective.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a percentage from 1% to 99.999%, such as 99% or 99.9%
                          rule: self.matches('^[1-9][0-9]?([.][0-9]{1,3})?%$')
                      maxLateWait:
                        default: 2m
                        description: |-
                          In the gateway's queue, a request that can no longer be on time steps aside for those that
                          can, until it has waited this long. Keep it under your clients' timeouts. 0s keeps the
                          order of arrival.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                          rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                      timePerOutputToken:
                        description: |-
                          The longest that an answer's tokens may take on average. A replica counts as full at the
                          batch that still meets it.
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                          rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                      timeToFirstToken:
                        description: The longest from a request's arrival to its first token, its wait included.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                          rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                    required:
                    - timeToFirstToken
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .timeToFirstToken
                      message: timeToFirstToken must be more than zero
                      rule: self.timeToFirstToken.matches('[1-9]')
                    - fieldPath: .timePerOutputToken
                      message: timePerOutputToken must be more than zero
                      rule: "!has(self.timePerOutputToken) || self.timePerOutputToken.matches('[1-9]')"
                  provisionTimeout:
                    default: 15m
                    description: How long a pod may stay unschedulable before the Model reports `ScalingLimited`.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                      rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                  scaleDownDelay:
                    description: |-
                      How long demand must stay low before the fleet shrinks. By default it follows from
                      the measured cold start.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                      rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
                  schedules:
                    description: Minimums by the clock. The largest that is in force holds.
                    items:
                      properties:
                        days:
                          description: The days on which the window starts, such as Mon; every day by default.
                          items:
                            maxLength: 16
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: >-
                            When the minimum ends, such as "17:00" or "24:00". One before `start` is on the
                            next day.
                          maxLength: 8
                          type: string
                        minReplicas:
                          description: The fewest replicas within the window. `maxReplicas` still holds.
                          format: int32
                          maximum: 10000.0
                          minimum: 0.0
                          type: integer
                        start:
                          description: >-
                            When the replicas must be Ready, such as "09:00". They are started one cold
                            start earlier.
                          maxLength: 8
                          type: string
                        timeZone:
                          description: An IANA name such as Europe/Berlin; UTC by default.
                          maxLength: 64
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - end
                      - minReplicas
                      - start
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .days
                        message: each day must be one of Mon, Tue, Wed, Thu, Fri, Sat and Sun
                        rule: "!has(self.days) || self.days.all(day, day.matches('(?i)^((mon|fri|sun)(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|sat(urday)?)$'))"
                      - fieldPath: .start
                        message: start must be a time from 00:00 to 23:59
                        rule: self.start.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                      - fieldPath: .end
                        message: end must be a time from 00:00 to 24:00
                        rule: self.end.matches('^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                      - fieldPath: .end
                        message: end must differ from start; for a whole day, use 00:00 and 24:00
                        rule: self.start != self.end
                    maxItems: 32
                    type: array
                  targetTokensInQueue:
                    description: Tokens that may wait for each replica, in place of `maxQueueDelay`.
                    format: int64
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxReplicas
                  message: maxReplicas must be at least minReplicas
                  rule: self.minReplicas <= self.maxReplicas
                - message: "set maxQueueDelay or targetTokensInQueue, not both: each follows from the other"
                  rule: "!(has(self.maxQueueDelay) && has(self.targetTokensInQueue))"
                - fieldPath: .maxQueueDelay
                  message: maxQueueDelay must be more than zero
                  rule: "!has(self.maxQueueDelay) || self.maxQueueDelay.matches('[1-9]')"
                - fieldPath: .objective
                  message: "remove maxQueueDelay and targetTokensInQueue: the queue's target follows from the objective"
                  rule: "!has(self.objective) || !(has(self.maxQueueDelay) || has(self.targetTokensInQueue))"
              budgetPriority:
                default: 0
                description: >-
                  The rank in that budget. Once every minimum is met, a higher one is served
                  first.
                format: int32
                maximum: 1000000.0
                minimum: -1000000.0
                type: integer
              engine:
                default:
                  port: 8000
                  path: /metrics
                description: Where the pods serve, and how their metrics are read.
                properties:
                  path:
                    default: /metrics
                    description: The path of the metrics.
                    maxLength: 256
                    pattern: ^/[A-Za-z0-9/_.~-]*$
                    type: string
                  port:
                    default: 8000
                    description: The port on which each pod serves its API and its metrics, over plain HTTP.
                    format: uint16
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  type:
                    description: By default it follows from the names of the metrics.
                    enum:
                    - Weir
                    - VLLM
                    - SGLang
                    - TGI
                    - TEI
                    - LlamaCpp
                    - null
                    nullable: true
                    type: string
                type: object
              gpuPool:
                description: |-
                  Which of the chart's `gpuBudgets` the workload draws on while Weir scales it. Without one it
                  draws on the budget named `default`, if there is one.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              mode:
                default: Observe
                description: |-
                  Observe writes nothing to the workload, and puts the size that Weir would choose in
                  `status.desiredReplicas`. Scale sets that size, once the workload has the annotation
                  `weir.dev/autoscaler` with this Autoscaler's name and nothing else scales it.
                enum:
                - Observe
                - Scale
                type: string
              scaleTargetRef:
                description: A workload in this namespace that has a scale subresource.
                properties:
                  apiVersion:
                    default: apps/v1
                    description: The workload's API group and version.
                    maxLength: 317
                    pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[a-z0-9]+$
                    type: string
                  kind:
                    default: Deployment
                    description: One of the chart's `autoscalers.kinds`.
                    maxLength: 63
                    pattern: ^[A-Za-z][A-Za-z0-9]*$
                    type: string
                  name:
                    description: The workload's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              servedNames:
                description: |-
                  Names under which the gateway routes to these pods, which must answer to each. It takes the
                  same annotation as Scale. Without one, the workload never goes to zero.
                items:
                  maxLength: 253
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$
                  type: string
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
            required:
            - autoscaling
            - scaleTargetRef
            type: object
          status:
            description: |-
              The fleet as the operator last saw it. Gauges are written at most every 5 seconds, and
              one that is absent is unknown, which is not the same as zero.
            nullable: true
            properties:
              coldStartSeconds:
                description: Seconds from the creation of the newest replica until it was Ready.
                format: double
                nullable: true
                type: number
              conditions:
                description: |-
                  Ready: a replica takes requests, or the Model is scaled to zero. MetricsValid: every Ready
                  replica and every gateway reports the numbers that scaling needs. DashboardsValid: no
                  panel is blank for want of a metric. ScalingLimited: the fleet is held at another size
                  than demand asks for. Degraded: something needs a person's attention. ObjectiveMet, only
                  with an objective: enough requests meet it; when they do not, the reason says whether more
                  replicas could help. An Autoscaler has no DashboardsValid, and has two more. ScalingActive:
                  Weir sets the workload's size. ScaleDownSafe: a pod that leaves can finish its streams.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredReplicas:
                default: 0
                description: The size last decided. An Autoscaler that only observes recommends it.
                format: int32
                type: integer
              lastScale:
                description: The latest change of size.
                nullable: true
                properties:
                  from:
                    description: Replicas before.
                    format: int32
                    type: integer
                  reason:
                    description: Why, with the numbers.
                    type: string
                  time:
                    description: When it was decided.
                    format: date-time
                    type: string
                  to:
                    description: Replicas after.
                    format: int32
                    type: integer
                required:
                - from
                - reason
                - time
                - to
                type: object
              learned:
                description: |-
                  What the autoscaler has learned, kept for restarts and for zero replicas. Its shape
                  is private to the operator.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              modelLoadSeconds:
                description: The part of a cold start that the engine spends loading the model.
                format: double
                nullable: true
                type: number
              objective:
                description: How requests have fared against `spec.autoscaling.objective`.
                nullable: true
                properties:
                  attainment:
                    description: |-
                      The share of requests that met the objective, such as "99.42%", over about the last six
                      hours of traffic. It is written at most every 30 seconds.
                    nullable: true
                    type: string
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              pinned:
                description: |-
                  The installation's defaults, as the pods use them. They stay until a change to the spec
                  replaces the pods anyway, so that upgrading Weir restarts no engine.
                nullable: true
                properties:
                  engineImage:
                    description: The engine's image, unless the spec names another.
                    type: string
                  imagePullPolicy:
                    description: When the images are pulled.
                    type: string
                  logFormat:
                    description: How Weir's containers write their logs.
                    type: string
                  sidecarImage:
                    description: The sidecar's image.
                    type: string
                  specDigest:
                    description: A digest of the parts of the spec that shape a pod.
                    type: string
                  templateVersion:
                    description: The version of Weir's own part of the pod template; 1 if absent.
                    format: int32
                    nullable: true
                    type: integer
                required:
                - engineImage
                - imagePullPolicy
                - logFormat
                - sidecarImage
                - specDigest
                type: object
              readyReplicas:
                default: 0
                description: Pods that take requests.
                format: int32
                type: integer
              recentScales:
                description: The last ten changes of size, newest first.
                items:
                  properties:
                    from:
                      description: Replicas before.
                      format: int32
                      type: integer
                    reason:
                      description: Why, with the numbers.
                      type: string
                    time:
                      description: When it was decided.
                      format: date-time
                      type: string
                    to:
                      description: Replicas after.
                      format: int32
                      type: integer
                  required:
                  - from
                  - reason
                  - time
                  - to
                  type: object
                type: array
              replicas:
                default: 0
                description: Pods that exist and are not draining.
                format: int32
                type: integer
              scheduledReplicas:
                description: >-
                  The minimum of the schedule that is in force, or that opens within one cold
                  start.
                format: int32
                nullable: true
                type: integer
              selector:
                description: The label selector of this Model's pods.
                nullable: true
                type: string
              servedNames:
                description: The names under which the gateway routes to this Model.
                items:
                  type: string
                type: array
              tokenCapacity:
                description: Tokens that the KV caches of the Ready replicas hold.
                format: int64
                nullable: true
                type: integer
              tokensInBatch:
                description: Tokens being computed, over all replicas.
                format: int64
                nullable: true
                type: integer
              tokensInQueue:
                description: Prefill and decode tokens waiting, in the gateways and in the engines.
                format: int64
                nullable: true
                type: integer
              updatedReplicas:
                default: 0
                description: Pods that run the current spec.
                format: int32
                type: integer
              url:
                description: The OpenAI base URL of this Model's own Service, which bypasses the gateway.
                nullable: true
                type: string
              usage:
                description: |-
                  What the fleet has used, and what Weir would have while it only observed. `weir report`
                  shows it.
                nullable: true
                properties:
                  assumesColdStart:
                    description: Whether that forecast assumes a cold start, because none has been measured.
                    type: boolean
                  current:
                    default:
                      replicas: 0
                      gpus: 0
                    description: What has run since then.
                    properties:
                      gpus:
                        default: 0
                        description: The GPUs that they hold.
                        format: int32
                        type: integer
                      replicas:
                        default: 0
                        description: Those that are on a node, starting and draining ones included.
                        format: int32
                        type: integer
                    type: object
                  isForecast:
                    description: >-
                      Whether `predicted` is a forecast. While demand is unknown, it only repeats
                      `current`.
                    type: boolean
                  observed:
                    description: Over the time in which Weir observed.
                    nullable: true
                    properties:
                      assumedColdStartSeconds:
                        default: 0
                        description: The part of `forecastSeconds` in which the cold start was assumed.
                        format: int64
                        type: integer
                      forecastSeconds:
                        default: 0
                        description: >-
                          The part of `seconds` that was forecast. For the rest, `predicted` repeats
                          `used`.
                        format: int64
                        type: integer
                      missed:
                        default: 0.0
                        description: Those of them that missed it.
                        format: double
                        type: number
                      peakDemand:
                        default: 0.0
                        description: The demand of the busiest minute, in replicas.
                        format: double
                        type: number
                      predicted:
                        description: >-
                          What Weir would have used, from a simulated fleet that serves the measured
                          demand.
                        nullable: true
                        properties:
                          coldStarts:
                            default: 0
                            description: Replicas that were started and became Ready.
                            format: int64
                            type: integer
                          gpuSeconds:
                            default: 0
                            description: The same for their GPUs.
                            format: int64
                            type: integer
                          replicaSeconds:
                            default: 0
                            description: The time that replicas were on a node, summed.
                            format: int64
                            type: integer
                        type: object
                      requests:
                        default: 0.0
                        description: The requests that were judged against an objective.
                        format: double
                        type: number
                      seconds:
                        default: 0
                        description: The time that was counted.
                        format: int64
                        type: integer
                      used:
                        default:
                          replicaSeconds: 0
                          gpuSeconds: 0
                          coldStarts: 0
                        description: Measured.
                        properties:
                          coldStarts:
                            default: 0
                            description: Replicas that were started and became Ready.
                            format: int64
                            type: integer
                          gpuSeconds:
                            default: 0
                            description: The same for their GPUs.
                            format: int64
                            type: integer
                          replicaSeconds:
                            default: 0
                            description: The time that replicas were on a node, summed.
                            format: int64
                            type: integer
                        type: object
                    type: object
                  predicted:
                    description: What Weir would run. Present only while it observes.
                    nullable: true
                    properties:
                      gpus:
                        default: 0
                        description: The GPUs that they hold.
                        format: int32
                        type: integer
                      replicas:
                        default: 0
                        description: Those that are on a node, starting and draining ones included.
                        format: int32
                        type: integer
                    type: object
                  scaled:
                    description: Over the time in which Weir set the size.
                    nullable: true
                    properties:
                      assumedColdStartSeconds:
                        default: 0
                        description: The part of `forecastSeconds` in which the cold start was assumed.
                        format: int64
                        type: integer
                      forecastSeconds:
                        default: 0
                        description: >-
                          The part of `seconds` that was forecast. For the rest, `predicted` repeats
                          `used`.
                        format: int64
                        type: integer
                      missed:
                        default: 0.0
                        description: Those of them that missed it.
                        format: double
                        type: number
                      peakDemand:
                        default: 0.0
                        description: The demand of the busiest minute, in replicas.
                        format: double
                        type: number
                      predicted:
                        description: >-
                          What Weir would have used, from a simulated fleet that serves the measured
                          demand.
                        nullable: true
                        properties:
                          coldStarts:
                            default: 0
                            description: Replicas that were started and became Ready.
                            format: int64
                            type: integer
                          gpuSeconds:
                            default: 0
                            description: The same for their GPUs.
                            format: int64
                            type: integer
                          replicaSeconds:
                            default: 0
                            description: The time that replicas were on a node, summed.
                            format: int64
                            type: integer
                        type: object
                      requests:
                        default: 0.0
                        description: The requests that were judged against an objective.
                        format: double
                        type: number
                      seconds:
                        default: 0
                        description: The time that was counted.
                        format: int64
                        type: integer
                      used:
                        default:
                          replicaSeconds: 0
                          gpuSeconds: 0
                          coldStarts: 0
                        description: Measured.
                        properties:
                          coldStarts:
                            default: 0
                            description: Replicas that were started and became Ready.
                            format: int64
                            type: integer
                          gpuSeconds:
                            default: 0
                            description: The same for their GPUs.
                            format: int64
                            type: integer
                          replicaSeconds:
                            default: 0
                            description: The time that replicas were on a node, summed.
                            format: int64
                            type: integer
                        type: object
                    type: object
                  timeline:
                    description: Replica-seconds over time, for at most the last 30 days.
                    properties:
                      lastStepSeconds:
                        default: 0
                        description: How much of the last step has passed.
                        format: int64
                        type: integer
                      predicted:
                        description: |-
                          Those that Weir would have used, which are the same where it set the size. Empty if it
                          always has.
                        items:
                          format: int64
                          type: integer
                        type: array
                      stepSeconds:
                        description: The length of each step. The last ends at `until`, and may be shorter.
                        format: int64
                        type: integer
                      used:
                        default: []
                        description: The replica-seconds of each step, oldest first.
                        items:
                          format: int64
                          type: integer
                        type: array
                    required:
                    - stepSeconds
                    type: object
                  unrecordedSeconds:
                    default: 0
                    description: >-
                      The time in which no operator kept this record. It is in no total, nor in the
                      timeline.
                    format: int64
                    type: integer
                  until:
                    description: |-
                      The totals and the timeline are counted up to this time. A running operator renews it
                      every 10 minutes.
                    format: date-time
                    type: string
                required:
                - timeline
                - until
                type: object
            type: object
        required:
        - spec
        title: Autoscaler
        type: object
    served: true
    storage: true
    subresources:
      status: {}
