# Generated from crds/src. To update: UPDATE_GOLDEN=1 cargo test -p weir-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.weir.dev
spec:
  group: weir.dev
  names:
    kind: Model
    plural: models
    shortNames:
    - wm
    singular: model
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.desiredReplicas
      name: Desired
      type: integer
    - jsonPath: .status.tokensInQueue
      name: Tokens in queue
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.source
      name: Source
      priority: 1
      type: string
    - jsonPath: .status.url
      name: URL
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A language model, served by a fleet that Weir scales on tokens in queue.
        properties:
          spec:
            description: The model to serve, how to run it, and how many replicas it may have.
            properties:
              adapterNames:
                description: |-
                  Further names that the engine serves by its own flags, such as LoRA adapters. The gateway
                  routes them to this Model, and the engine is not told of them.
                items:
                  maxLength: 253
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
              autoscaling:
                description: Scale on tokens in queue, between these limits.
                nullable: true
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
              cache:
                description: A volume that keeps downloads, so that a new replica starts sooner.
                nullable: true
                properties:
                  claimName:
                    description: A PersistentVolumeClaim that every replica can mount for writing.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - claimName
                type: object
              dashboards:
                description: |-
                  ConfigMaps of dashboards and rules, whose queries the sidecar checks against the
                  engine's metrics. Editing one restarts nothing.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  type: string
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              drainTimeout:
                default: 10m
                description: How long a replica that is being removed may take to finish its requests.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration in whole ms, s, m or h, such as 500ms, 90s or 1h30m
                  rule: self.matches('^([0-9]{1,5}(ms|s|m|h)){1,4}$')
              engine:
                default:
                  type: Weir
                description: The server that runs the model.
                properties:
                  args:
                    description: Arguments added after Weir's own.
                    items:
                      type: string
                    maxItems: 128
                    type: array
                  env:
                    description: Environment variables, which replace Weir's own of the same name.
                    items:
                      description: EnvVar represents an environment variable present in a Container.
                      properties:
                        name:
                          description: >-
                            Name of the environment variable. May consist of any printable ASCII characters
                            except '='.
                          type: string
                        value:
                          description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                          type: string
                        valueFrom:
                          description: >-
                            Source for the environment variable's value. Cannot be used if value is not
                            empty.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: The key to select.
                                  type: string
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            fileKeyRef:
                              description: >-
                                FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                                be enabled.
                              properties:
                                key:
                                  description: >-
                                    The key within the env file. An invalid key will prevent the pod from starting.
                                    The keys defined within a source may consist of any printable ASCII characters
                                    except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                    limited to 128 characters.
                                  type: string
                                optional:
                                  description: |-
                                    Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                    If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                                  type: boolean
                                path:
                                  description: >-
                                    The path within the volume from which to select the file. Must be relative and
                                    may not contain the '..' path or start with '..'.
                                  type: string
                                volumeName:
                                  description: The name of the volume mount containing the env file.
                                  type: string
                              required:
                              - key
                              - path
                              - volumeName
                              type: object
                            resourceFieldRef:
                              description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                              properties:
                                containerName:
                                  description: "Container name: required for volumes, optional for env vars"
                                  type: string
                                divisor:
                                  description: Specifies the output format of the exposed resources, defaults to "1"
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: "Required: resource to select"
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.  Must be a valid secret key.
                                  type: string
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  image:
                    description: Replaces the default image.
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                  type:
                    default: Weir
                    description: Decides the default image, the arguments, the probes and how metrics are read.
                    enum:
                    - Weir
                    - VLLM
                    - SGLang
                    - TGI
                    - TEI
                    - LlamaCpp
                    type: string
                type: object
              gpuPool:
                description: |-
                  Which of the chart's `gpuBudgets` this Model draws on. Without one it draws on the
                  budget named `default`, if there is one.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              gpuResource:
                description: |-
                  What `gpus` counts, such as `nvidia.com/mig-3g.40gb` or `amd.com/gpu`; `nvidia.com/gpu` by
                  default. Another maker's cards also need an `engine.image` that is built for them.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$
                type: string
              gpus:
                default: 0
                description: GPUs for each replica. Without any, the engine runs on the CPU.
                format: int32
                maximum: 64.0
                minimum: 0.0
                type: integer
              hfTokenSecretRef:
                description: The Secret that holds a Hugging Face token, for gated models.
                nullable: true
                properties:
                  key:
                    default: token
                    description: The key that holds the token.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: A Secret in the Model's namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              podTemplate:
                description: |-
                  A partial pod template, merged over Weir's: selectors, tolerations, volumes. Lists of
                  named things merge by name, null removes a field, and the containers are called
                  `engine` and (among `initContainers`) `sidecar`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                default: 1
                description: A fixed number of replicas. Ignored under `autoscaling`.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              resources:
                description: CPU and memory for the engine's container.
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: What the engine may not exceed.
                    type: object
                  requests:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: What the scheduler sets aside.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: ask for GPUs with spec.gpus, so that the engine uses them and budgets count them
                  rule: "!(has(self.limits) && 'nvidia.com/gpu' in self.limits) && !(has(self.requests) && 'nvidia.com/gpu' in self.requests)"
              rollout:
                description: The pace of a rolling update, and of a node drain.
                nullable: true
                properties:
                  holdEviction:
                    description: |-
                      Refuse a voluntary eviction until the pod's node is cordoned and its replacement is Ready,
                      or until `provisionTimeout` has passed since the cordon. The hold lapses within 90 seconds
                      when no operator runs. cluster-autoscaler and Karpenter check budgets before they taint a
                      node, so they do not scale down or consolidate one that has such a pod.
                    type: boolean
                  maxSurge:
                    description: |-
                      Extra replicas during an update, as a number or a percentage; 25% by default. With no
                      spare GPU, set 0.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: >-
                      Replicas that may be missing during an update; 0 by default, or 1 if `maxSurge`
                      is 0.
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
              servedNames:
                description: |-
                  What clients put in `model`; the Model's name by default. Names are shared by all
                  namespaces, and the oldest claim to one wins.
                items:
                  maxLength: 253
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.:/@+-]*$
                  type: string
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              source:
                description: |-
                  Where the weights are: `hf://owner/name[@revision]`, `pvc://claim/path`, or `file:///path`
                  in the engine's container, which `podTemplate` fills.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be hf://owner/name[@revision], pvc://claim/path or file:///path, with no
                    '..' and no spaces
                  rule: >-
                    (self.matches('^hf://[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*(@[A-Za-z0-9_][A-Za-z0-9_./-]*)?$') || self.matches('^pvc://[a-z0-9][a-z0-9.-]*(/[A-Za-z0-9_.][A-Za-z0-9_.+=@-]*)*/?$') || self.matches('^file://(/[A-Za-z0-9_.][A-Za-z0-9_.+=@-]*)+/?$')) && !self.contains('..')
            required:
            - source
            type: object
            x-kubernetes-validations:
            - fieldPath: .gpus
              message: "Weir's engine uses one GPU per replica; for more, set engine.type: VLLM"
              rule: "!has(self.gpus) || self.gpus <= 1 || self.engine.type != 'Weir'"
            - fieldPath: .gpuPool
              message: gpuPool needs gpus of at least 1
              rule: "!has(self.gpuPool) || (has(self.gpus) && self.gpus > 0)"
            - fieldPath: .gpuResource
              message: gpuResource needs gpus of at least 1
              rule: "!has(self.gpuResource) || (has(self.gpus) && self.gpus > 0)"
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
        title: Model
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
