# `make manifests` writes this file from crds/workloads.yaml. Do not edit it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.makeway.dev
spec:
  group: makeway.dev
  scope: Namespaced
  names:
    kind: Workload
    plural: workloads
    singular: workload
    shortNames: [mwl]
    categories: [makeway]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Active, type: boolean, jsonPath: .spec.active}
    - {name: Admitted, type: string, jsonPath: '.status.conditions[?(@.type=="Admitted")].status'}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="PodsReady")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Admitted")].reason'}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Admitted")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          A gang: pods that start together and are stopped together. Its members are the pods of its
          namespace with the label and the scheduling gate makeway.dev/workload.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: "size(self.metadata.name) <= 63"
          message: the name is used as a label value, so it has 63 characters at most
        - rule: >-
            !has(oldSelf.status) || !has(oldSelf.status.admission) ||
            (size(self.spec.podSets) == size(oldSelf.spec.podSets) &&
            self.spec.podSets.all(now, oldSelf.spec.podSets.exists(was, was.name == now.name &&
            has(was.topologyRequest) == has(now.topologyRequest) &&
            (!has(now.topologyRequest) || was.topologyRequest == now.topologyRequest) &&
            (has(now.minCount) || (!has(was.minCount) && was.count == now.count)))))
          message: >-
            while the Workload is admitted, only count and minCount can change, in a pod set that
            has minCount (add one equal to count to resize a fixed set); for anything else
            set active to false first
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What the gang is made of.
            type: object
            required: [podSets]
            properties:
              active:
                description: >-
                  If false the Workload is not admitted, and if it is running it is evicted, within
                  its PodDisruptionBudgets.
                type: boolean
                default: true
              podSets:
                description: >-
                  Groups of like pods. With more than one, each pod names its set in the label
                  makeway.dev/pod-set, or in the label by which its framework names its role.
                type: array
                minItems: 1
                maxItems: 8
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [count]
                  x-kubernetes-validations:
                  - rule: "!has(self.minCount) || self.minCount <= self.count"
                    message: minCount cannot be greater than count
                  properties:
                    name:
                      description: The set's name.
                      type: string
                      default: main
                      maxLength: 63
                      pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                    count:
                      description: >-
                        How many pods run at once. Further pods wait at the gate for a free place.
                        Lowering it evicts nobody, so scale the pods' owner down too.
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 10000
                    minCount:
                      description: >-
                        Makes the set elastic. It starts with this many pods, grows to count as room
                        allows, and may shrink to this again. Both may then change while it runs.
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 10000
                    topologyRequest:
                      description: Keeps the set's pods close together.
                      type: object
                      x-kubernetes-validations:
                      - rule: "!(has(self.required) && has(self.preferred))"
                        message: give required or preferred, not both
                      properties:
                        required:
                          description: A node label. All pods of the set run on nodes that share one value of it.
                          type: string
                          minLength: 1
                          maxLength: 317
                        preferred:
                          description: A node label. The set runs in one domain of it if it can, or else in few.
                          type: string
                          minLength: 1
                          maxLength: 317
          status:
            description: Written by the operator alone.
            type: object
            properties:
              admission:
                description: Where the members run. Absent while the Workload waits.
                type: object
                properties:
                  podSetAssignments:
                    description: The nodes of each pod set.
                    type: array
                    maxItems: 8
                    items:
                      type: object
                      required: [name]
                      properties:
                        name: {description: The pod set., type: string}
                        count: {description: How many places it has., type: integer}
                        released: {description: Places that it needs and has given up in order to preempt for new ones., type: integer, minimum: 0, maximum: 10000}
                        nodes:
                          description: Its places by node.
                          type: array
                          items:
                            type: object
                            required: [name, count]
                            properties:
                              name: {description: The node's name., type: string}
                              count: {description: How many members run there., type: integer, minimum: 1, maximum: 10000}
                  lastMove: {description: Why members were last moved to other nodes., type: string}
                  leaving: {description: The UIDs of the pods that lost their places in those moves., type: array, items: {type: string}}
                  releasedAt: {description: Since when a pod set has had released places., type: string, format: date-time}
                  moves:
                    description: How often members that could not bind have been moved, since all were last ready.
                    type: integer
              unhealthyNodes:
                description: Nodes of the assignment that are lost, and not yet replaced.
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {description: The node's name., type: string}
              requeueState:
                description: The backoff after an eviction.
                type: object
                properties:
                  count: {description: How often in a row it has been evicted., type: integer}
                  requeueAt: {description: It is not admitted before this., type: string, format: date-time}
              finishedRuns:
                description: How often it has finished. New members at the gate start another run.
                type: integer
              conditions:
                description: Admitted, PodsReady, Stuck, ExtraPods, ProvisioningRequested, Evicted and Finished.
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
