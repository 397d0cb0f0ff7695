apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: preemptions.makeway.dev
spec:
  group: makeway.dev
  scope: Cluster
  names:
    kind: Preemption
    plural: preemptions
    singular: preemption
    categories: [makeway]
  versions:
  # No status subresource: one create records the whole plan, so no crash can leave half of one.
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Namespace, type: string, jsonPath: .spec.preemptor.namespace}
    - {name: Preemptor, type: string, jsonPath: .spec.preemptor.name}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Reason, type: string, jsonPath: .status.reason}
    - {name: Node, type: string, jsonPath: '.status.nodes[0].name'}
    - {name: Evicted, type: integer, jsonPath: .status.evictions}
    - {name: Wasted, type: integer, jsonPath: .status.wastedEvictions}
    - {name: Policy, type: string, priority: 1, jsonPath: .spec.policy}
    - {name: Message, type: string, priority: 1, jsonPath: .status.message}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          One try at making room for a pod or Workload: the operator's journal while it runs, and
          the audit record afterwards. Only the operator writes it.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: Whom the room is for.
            type: object
            x-kubernetes-validations:
            - {rule: self == oldSelf, message: spec is immutable}
            properties:
              preemptor:
                description: The Pod, or the Workload of makeway or Kueue.
                type: object
                properties:
                  apiVersion: {description: Its API version., type: string}
                  kind: {description: Pod or Workload., type: string}
                  namespace: {description: Its namespace., type: string}
                  name: {description: Its name., type: string}
                  uid: {description: Its UID., type: string}
                  priority: {description: Its priority; for a gang that of the lowest member., type: integer}
                  controllerUid: {description: The UID of its controller. Tries are counted under it., type: string}
              policy: {description: The PreemptionPolicy that let it preempt., type: string}
              attempt: {description: Which try this is for this preemptor., type: integer}
          status:
            description: The plan, and how far it got.
            type: object
            properties:
              phase:
                description: Notifying, Evicting and Waiting are open; the others are final.
                type: string
                enum: [DryRun, Notifying, Evicting, Waiting, Succeeded, Abandoned]
              reason: {description: Why it is in this phase as a fixed code., type: string}
              message: {description: Why it is in this phase in words., type: string}
              nodes:
                description: Where the preemptor is to run.
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {description: The node's name., type: string}
                    hold: {description: The value of the hold taint., type: string}
                    pods:
                      description: The preemptor's pods that are to run here.
                      type: array
                      items: {type: string}
                    deadline: {description: When the hold ends at the latest., type: string, format: date-time}
              victims:
                description: Each is written here before it is touched.
                type: array
                items:
                  type: object
                  required: [namespace, name, uid]
                  properties:
                    namespace: {description: The pod's namespace., type: string}
                    name: {description: The pod's name., type: string}
                    uid: {description: The pod's UID., type: string}
                    node: {description: Where it ran., type: string}
                    priority: {description: Its priority., type: integer}
                    frees:
                      description: The devices and resources that its going frees.
                      type: array
                      items: {type: string}
                    claims:
                      description: The ResourceClaims whose allocation clears when it has gone.
                      type: array
                      items: {type: string}
                    workload: {description: The Workload that it goes with., type: string}
                    policy: {description: The PreemptionPolicy that allows its eviction., type: string}
                    budget: {description: The PodDisruptionBudget that it costs., type: string}
                    overridesBudget: {description: Whether the plan breaks that budget as a policy allows., type: boolean}
                    noticeSeconds: {description: The notice that it is owed., type: integer}
                    evictAt: {description: When its notice ends., type: string, format: date-time}
                    graceSeconds: {description: Its grace period., type: integer}
                    state:
                      description: >-
                        Planned; Evicted; Deleted through its budget; Gone before makeway touched it;
                        or Spared because the plan changed or ended.
                      type: string
                      enum: [Planned, Evicted, Deleted, Gone, Spared]
                    evictedAt: {description: When it was removed., type: string, format: date-time}
                    refusal: {description: The API server's answer if it refused the eviction., type: string}
                    wasted: {description: Whether its eviction turned out to be of no use., type: boolean}
              evictions: {description: How many pods makeway removed., type: integer}
              wastedEvictions: {description: How many of those turned out to be of no use., type: integer}
              searchCutShort:
                description: The search hit its bound. No victim can be spared, but a better set may exist.
                type: boolean
              toleratesLate:
                description: >-
                  The preemptor gets the hold's toleration only when the victims have gone, since the
                  stock scheduler might otherwise preempt others on the node meanwhile.
                type: boolean
              retriedLate:
                description: >-
                  The scheduler does not notice this kind of anti-affinity lifting, so the hold is
                  kept until its periodic retry, five minutes at most.
                type: boolean
              startedAt: {description: When it was planned., type: string, format: date-time}
              stalledAt: {description: Since when a refused eviction has left it without a plan., type: string, format: date-time}
              finishedAt: {description: When it ended., type: string, format: date-time}
              retryAt: {description: The earliest time for the next try., type: string, format: date-time}
              circumstances:
                description: A digest of the policies and nodes. Tries are counted afresh when it changes.
                type: string
              conditions:
                description: Complete is true once the hold has been released.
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
