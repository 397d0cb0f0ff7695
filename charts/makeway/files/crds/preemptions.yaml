# `make manifests` writes this file from crds/preemptions.yaml. Do not edit it.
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
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .spec.policy
    - jsonPath: .spec.preemptor.namespace
    - jsonPath: .spec.preemptor.name
    additionalPrinterColumns:
    - {name: Namespace, type: string, jsonPath: .spec.preemptor.namespace}
    - {name: Preemptor, type: string, jsonPath: .spec.preemptor.name}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Reason, type: string, jsonPath: .status.reason}
    - {name: Node, type: string, jsonPath: '.status.nodes[0].name'}
    - {name: Evicted, type: integer, jsonPath: .status.evictions}
    - {name: Wasted, type: integer, jsonPath: .status.wastedEvictions}
    - {name: Victims, type: string, jsonPath: .status.victimNames}
    - {name: Moved, type: integer, priority: 1, jsonPath: .status.moves}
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
                description: The pod or the gang.
                type: object
                properties:
                  apiVersion: {description: Its API version., type: string}
                  kind: {description: Pod or the kind of its gang., type: string}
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
                description: >-
                  Notifying, Evicting and Waiting are open; the others are final. A DryRun follows
                  the plan while its reason is Planned, and is closed when the preemptor stops waiting.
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
                    action:
                      description: >-
                        Evict, which is also what none means; or a move. Replace starts the
                        replacement first. Restart evicts first, with room reserved elsewhere.
                      type: string
                      enum: [Evict, Replace, Restart]
                    to: {description: The node that it is moved to., type: string}
                    move:
                      description: For a pod that is moved, how far that has got.
                      type: object
                      properties:
                        controller:
                          description: What creates its replacement.
                          type: object
                          properties:
                            apiVersion: {description: Its API version., type: string}
                            kind: {description: Its kind., type: string}
                            name: {description: Its name., type: string}
                            uid: {description: Its UID., type: string}
                            controller: {description: Always true., type: boolean}
                        readyTimeoutSeconds: {description: How long the replacement may take to be Ready., type: integer}
                        whyRestart: {description: Why the pod cannot be replaced first., type: string}
                        startedAt: {description: When the move began. Written before the pod is touched., type: string, format: date-time}
                        replicas: {description: The replicas of its ReplicaSet then. Fewer call the move off., type: integer}
                        minReadySeconds: {description: That of its Deployment. The hold lasts that much longer., type: integer}
                        newestSiblingAt: {description: When the controller's newest pods then had been created., type: string, format: date-time}
                        newestSiblings:
                          description: The UIDs of those pods. A later pod is taken for the replacement.
                          type: array
                          items: {type: string}
                        replacement: {description: The replacement's name., type: string}
                        replacementUid: {description: The replacement's UID., type: string}
                        readyAt: {description: When the replacement was first seen to be Ready., type: string, format: date-time}
                        failure: {description: Why the move failed. Later plans avoid this pod for a while., type: string}
                    frees:
                      description: The devices and resources that its eviction frees.
                      type: array
                      items: {type: string}
                    claims:
                      description: The ResourceClaims whose allocation clears when it has gone.
                      type: array
                      items: {type: string}
                    workload: {description: The gang that it is evicted with., type: string}
                    owner:
                      description: Its gang, or else its Deployment, Job, StatefulSet or other controller.
                      type: object
                      properties:
                        apiVersion: {description: Its API version., type: string}
                        kind: {description: Its kind., type: string}
                        name: {description: Its name., type: string}
                        uid: {description: Its UID., type: string}
                    startedAt: {description: When the pod started., type: string, format: date-time}
                    devices: {description: How many devices it held. A share is a fraction., type: number}
                    workLostSeconds:
                      description: >-
                        Its devices, or with none its share of the node's CPU, times the seconds from
                        its start or last checkpoint to its eviction, or until then to the plan.
                        `weight` is not applied.
                      type: number
                    failsJob:
                      description: Its Job, if the evictions are expected to fail that for good.
                      type: object
                      properties:
                        name: {description: The Job's name., type: string}
                        otherPods: {description: How many of its pods are not victims and stop all the same., type: integer}
                        otherWorkLostSeconds: {description: The work that those pods lose., type: number}
                    policy: {description: The PreemptionPolicy that allows its eviction., type: string}
                    policies:
                      description: Every PreemptionPolicy that had a say, by offering it or by protecting it.
                      type: array
                      items: {type: string}
                    budget: {description: The PodDisruptionBudget that it costs., type: string}
                    overridesBudget: {description: Whether the plan breaks that budget as a policy allows., type: boolean}
                    noticeSeconds: {description: The notice that it is owed., type: integer}
                    evictAt: {description: When its notice ends., type: string, format: date-time}
                    notBefore: {description: When its minRuntime ends if that was still running., type: string, format: date-time}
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
              moreVictims:
                description: >-
                  The victims that would make the object too large, as gzipped JSON in base64.
                  `makeway explain` reads them.
                type: string
                format: byte
              victimNames: {description: "The first three victims, and how many more there are.", type: string}
              refusals:
                description: The latest writes that did not have their effect.
                type: array
                items:
                  type: object
                  required: [write, name]
                  properties:
                    write:
                      description: Which write. HoldRemoved means that someone else took the hold off.
                      type: string
                      enum: [Hold, HoldRemoved, Toleration, Nomination, Notice, Eviction, Release, Detachment, Reattachment]
                    name: {description: The node or pod that it was for., type: string}
                    namespace: {description: The pod's namespace., type: string}
                    message: {description: The API server's answer., type: string}
                    count: {description: How often it happened., type: integer}
              evictions: {description: "How many pods makeway removed, without those that it moved.", type: integer}
              moves: {description: How many pods makeway moved to other nodes., type: integer}
              wastedEvictions: {description: How many of the evictions turned out to be of no use., type: integer}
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
              awaitsBinding:
                description: >-
                  A device may have binding conditions, so the hold is kept for the ten minutes that
                  the scheduler may wait for them, beyond --max-hold.
                type: boolean
              waitingSince: {description: Since when the preemptor had been waiting., type: string, format: date-time}
              startedAt: {description: When it was planned., type: string, format: date-time}
              stalledAt: {description: Since when a refused eviction has left it without a plan., type: string, format: date-time}
              finishedAt: {description: When it ended., type: string, format: date-time}
              retryAt: {description: The earliest time for the next try., type: string, format: date-time}
              circumstances:
                description: A digest of the policies and nodes. Tries are counted afresh when it changes.
                type: string
              conditions:
                description: Complete is true once the hold has been released, or the dry run closed.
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
