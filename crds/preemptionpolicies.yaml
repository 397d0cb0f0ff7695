apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: preemptionpolicies.makeway.dev
spec:
  group: makeway.dev
  scope: Cluster
  names:
    kind: PreemptionPolicy
    plural: preemptionpolicies
    singular: preemptionpolicy
    categories: [makeway]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Mode, type: string, jsonPath: .spec.mode}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Waiting, type: integer, jsonPath: .status.waiting}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          Says who may preempt whom, and on what terms victims go. Policies add up.
          With no policy, makeway preempts nobody.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What the policy allows and protects.
            type: object
            required: [mode]
            properties:
              mode:
                description: >-
                  Enforce acts. DryRun plans, records and explains, but changes no pod or node,
                  and never affects an enforced plan.
                type: string
                enum: [Enforce, DryRun]
              preempt:
                description: Who may preempt whom. Left out, the policy only protects or relocates.
                type: object
                required: [for, from]
                properties:
                  for:
                    description: The pods that may preempt. All fields must match; {} is every pod.
                    type: object
                    properties: &match
                      namespaceSelector:
                        description: Selects by the labels of the pod's namespace.
                        type: object
                        properties: &selector
                          matchLabels:
                            description: Labels that must all be present, with these values.
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            description: Requirements that must all hold.
                            type: array
                            maxItems: 64
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {description: The label's key., type: string, minLength: 1}
                                operator:
                                  description: How the label relates to the values.
                                  type: string
                                  enum: [In, NotIn, Exists, DoesNotExist]
                                values:
                                  description: The values, for In and NotIn.
                                  type: array
                                  items: {type: string}
                              x-kubernetes-validations:
                              - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                                message: values must be given for In and NotIn, and only for them
                      podSelector:
                        description: Selects by the pod's labels.
                        type: object
                        properties: *selector
                      priorityClassNames:
                        description: The pod's PriorityClass is one of these. Leave it out for any class.
                        type: array
                        minItems: 1
                        items: {type: string, minLength: 1}
                  from:
                    description: >-
                      The pods that they may evict, if of strictly lower priority.
                      All fields must match; {} is every pod.
                    type: object
                    properties: *match
                  takeOver:
                    description: >-
                      PriorityClasses with preemptionPolicy Never that makeway preempts for, for any
                      resource. Their pods must match `for` too. Other Never pods never preempt.
                    type: array
                    items: {type: string, minLength: 1}
                  minimize:
                    description: >-
                      Among victims of the same top priority, Pods evicts the fewest pods, and WorkLost
                      loses the least device time since their start or last checkpoint. Pods if left out.
                    type: string
                    enum: [Pods, WorkLost]
                  delay:
                    description: >-
                      How long a pod must have been unschedulable first, so that an autoscaler may
                      answer. 0s if left out.
                    type: string
                    maxLength: 32
                    x-kubernetes-validations: &duration
                    - &is-duration
                      rule: "self.matches('^(0|(([0-9]{1,6}([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')"
                      message: must be a duration in h, m, s or ms with no sign, such as 90s, 10m or 1h30m; write a day as 24h
              relocate:
                description: >-
                  For whom room is made by moving other pods to other nodes. It may stand alone,
                  without `preempt`.
                type: object
                required: [for, from]
                properties:
                  for:
                    description: The pods for which others are moved. All fields must match; {} is every pod.
                    type: object
                    properties: *match
                  from:
                    description: The pods that may be moved. All fields must match; {} is every pod.
                    type: object
                    properties: *match
                  evictFirst:
                    description: >-
                      If true, a pod that cannot be replaced first is moved too, by evicting it,
                      if its priority is no higher than the preemptor's.
                    type: boolean
                  maxMoves:
                    description: The most pods that are moved for one preemptor. 8 if left out.
                    type: integer
                    format: int32
                    minimum: 1
                  readyTimeout:
                    description: How long each replacement may take to become Ready. 10m if left out.
                    type: string
                    maxLength: 32
                    x-kubernetes-validations: &positive-duration
                    - *is-duration
                    - rule: "!self.matches('^[0.]+([a-zµ]+[0.]*)*$')"
                      message: must be longer than 0s
              protect:
                description: >-
                  Terms for victims. Over all rules of all policies the most protective value wins,
                  and a rule that leaves a field out does not affect it. They bind makeway. The stock scheduler ignores them
                  when it preempts, unless the victim has `guard`. It never preempts for a `takeOver` class.
                type: array
                maxItems: 256
                items:
                  type: object
                  properties:
                    match:
                      description: The pods that this rule protects. Left out, every pod.
                      type: object
                      properties: *match
                    allowDisruptionByPriorityGreaterThanOrEqual:
                      description: >-
                        A preemptor of at least this priority may break the pod's PodDisruptionBudget,
                        if there is no other plan. Where no rule sets it, makeway never breaks the budget.
                      type: integer
                      format: int32
                      maximum: 2000000000
                    strictBudget:
                      description: >-
                        If true makeway never breaks the budget, whatever another rule allows. Without
                        `guard` the stock scheduler still may.
                      type: boolean
                    preemptible:
                      description: >-
                        If false makeway never evicts or moves the pod. Without `guard` the stock
                        scheduler still may preempt it.
                      type: boolean
                    minRuntime:
                      description: >-
                        How long the pod runs before it may be a victim. For a gang, counted from
                        its admission. Without `guard` the stock scheduler does not wait for it.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
                    notice:
                      description: >-
                        Time to checkpoint. The pod is annotated makeway.dev/evict-at this long before
                        its eviction, and may end the wait with makeway.dev/ready-to-evict "true".
                        The stock scheduler gives no notice; `guard` keeps it from preempting the pod.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations: *duration
                    weight:
                      description: >-
                        Multiplies the work that the pod's eviction loses, when victims are ranked.
                        0 marks idle work. The highest weight wins; where no rule sets one, it is 1.
                      type: integer
                      minimum: 0
                      maximum: 1000
                    maxPreemptions:
                      description: >-
                        How often makeway may preempt the pod's owner: its gang, or else its Deployment,
                        Job, StatefulSet or other controller. One Preemption counts once, however many
                        of the owner's pods it evicts. Binds the stock scheduler only with `guard`.
                      type: object
                      required: [count, per]
                      properties:
                        count:
                          description: The most preemptions in any one period.
                          type: integer
                          format: int32
                          minimum: 1
                        per:
                          description: The length of the period, such as 24h.
                          type: string
                          maxLength: 32
                          x-kubernetes-validations: *positive-duration
                    groupBy:
                      description: >-
                        Label keys. Matching pods of a namespace that have all of them, with equal values,
                        are one gang, which is evicted whole or not at all.
                      type: array
                      maxItems: 8
                      items: {type: string, minLength: 1, maxLength: 317}
                    guard:
                      description: >-
                        If true the stock scheduler may not preempt the pod while a
                        PodDisruptionBudget or another of these fields protects it. Needs the webhook.
                      type: boolean
          status:
            description: What the operator makes of the policy.
            type: object
            properties:
              waiting:
                description: >-
                  How many preemptors that `for` matches cannot be helped now. A preemptor that more
                  than three policies match is counted by the first three, by name.
                type: integer
              blocked:
                description: >-
                  How many preemptors were blocked, by day and reason, for `makeway report`. Each counts
                  once for each reason, under the first by name of its policies. Kept for --record-ttl.
                type: array
                items:
                  type: object
                  required: [day, reason, count]
                  properties:
                    day: {description: The day in UTC., type: string}
                    reason: {description: The cause as a fixed code., type: string}
                    count: {description: How many were first blocked for it on that day., type: integer}
              waiters:
                description: The 20 of them with the highest priority, and why.
                type: array
                items:
                  type: object
                  properties:
                    kind: {description: Pod or the kind of its gang., type: string}
                    namespace: {description: Its namespace., type: string}
                    name: {description: Its name., type: string}
                    reason: {description: The main cause as a fixed code., type: string}
                    message: {description: The causes in words., type: string}
              conditions:
                description: Ready is true once the operator applies this generation; its message warns of mistakes.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {description: What the condition is about., type: string}
                    status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                    reason: {description: The cause as a fixed code., type: string}
                    message: {description: The cause in words., type: string}
                    lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
                    observedGeneration: {description: The generation that it speaks of., type: integer, format: int64}
