apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: taintpolicies.makeway.dev
spec:
  group: makeway.dev
  scope: Cluster
  names:
    kind: TaintPolicy
    plural: taintpolicies
    singular: taintpolicy
    categories: [makeway]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Mode, type: string, jsonPath: .spec.mode}
    - {name: Precedence, type: integer, jsonPath: .spec.precedence}
    - {name: Recovery, type: string, jsonPath: .spec.recovery}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          Says what happens to a gang that loses a member, and when a gang is drained. One policy
          applies to a gang: the highest precedence wins, then the first name.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: Which gangs it covers, and how they recover.
            type: object
            required: [mode]
            x-kubernetes-validations:
            - rule: "!has(self.drainTaints) || !has(self.ignoreTaints) || !self.drainTaints.exists(key, key in self.ignoreTaints)"
              message: a key cannot be in both drainTaints and ignoreTaints
            properties:
              mode:
                description: >-
                  Enforce acts. DryRun says what it would do, in Events and in its status, and never
                  hides an enforced policy.
                type: string
                enum: [Enforce, DryRun]
              precedence:
                description: Of the policies that match a gang, the highest wins.
                type: integer
                format: int32
                default: 0
              match:
                description: The gangs all of whose pods match. Left out, every gang.
                type: object
                properties:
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
              delay:
                description: The wait after a node or device is lost, and before a gang is stopped. 0s if left out.
                type: string
                maxLength: 32
                x-kubernetes-validations: &duration
                - rule: "self.matches('^(0|(([0-9]{1,6}([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')"
                  message: must be a duration in h, m, s or ms with no sign, such as 90s, 10m or 1h30m; write a day as 24h
              recovery:
                description: >-
                  HotSwap finds or makes room for the lost members, and stops the gang only if it cannot. Evict stops the gang when it loses a node or device.
                type: string
                enum: [HotSwap, Evict]
                default: HotSwap
              drainTaints:
                description: >-
                  Keys of NoSchedule taints that move even running Workloads off a node or a device,
                  within their PodDisruptionBudgets. Pods and claims that tolerate the taint stay.
                type: array
                maxItems: 32
                x-kubernetes-list-type: set
                items: {type: string, minLength: 1, maxLength: 317}
              drainConditions:
                description: Types of node conditions that drain a node in the same way while they are True.
                type: array
                maxItems: 32
                x-kubernetes-list-type: set
                items: {type: string, minLength: 1, maxLength: 317}
                x-kubernetes-validations:
                - rule: "!('Ready' in self)"
                  message: Ready is True on every healthy node, so it cannot drain one
              notice:
                description: >-
                  Time to checkpoint before a drain. The pods are annotated makeway.dev/evict-at, and
                  may end the wait with makeway.dev/ready-to-evict "true". 0s if left out.
                type: string
                maxLength: 32
                x-kubernetes-validations: *duration
              ignoreTaints:
                description: Keys of taints that never make a node lost. The hold is always ignored.
                type: array
                maxItems: 32
                x-kubernetes-list-type: set
                items: {type: string, minLength: 1, maxLength: 317}
          status:
            description: What the operator is doing under the policy, or in DryRun would do.
            type: object
            properties:
              drains:
                description: Progress, for each entry of drainTaints and drainConditions that some node or device has.
                type: array
                items:
                  type: object
                  required: [taint, nodes, workloadsRemaining, podsRemaining]
                  properties:
                    taint: {description: The taint's key or the condition's type., type: string}
                    nodes: {description: How many nodes have it., type: integer}
                    workloadsRemaining: {description: Workloads that still have pods there., type: integer}
                    podsRemaining: {description: "Their pods there, those that are stopping included.", type: integer}
                    message: {description: What the drain is waiting for., type: string}
              workloads:
                description: >-
                  The gangs that have lost a member and not yet recovered. The operator resumes
                  its delays, notices and backoffs from here.
                type: array
                items:
                  type: object
                  required: [namespace, name, uid]
                  properties:
                    namespace: {description: The Workload's namespace., type: string}
                    name: {description: The Workload's name., type: string}
                    uid: {description: The Workload's UID., type: string}
                    kueue: {description: Whether it is Kueue's Workload., type: boolean}
                    source: {description: "Which API declares the gang, such as workload or kueue.", type: string}
                    dryRun: {description: Whether this only says what would be done., type: boolean}
                    nodes:
                      description: The nodes that it has lost.
                      type: array
                      items:
                        type: object
                        required: [name, cause, since]
                        properties:
                          name: {description: The node's name. Empty for a member that has none., type: string}
                          cause: {description: Why it is lost., type: string}
                          since: {description: When the operator first found it lost., type: string, format: date-time}
                    reason: {description: What happens next as a fixed code., type: string}
                    message: {description: What happens next in words., type: string}
                    evictAt: {description: When the notice of a drain ends., type: string, format: date-time}
                    noticed: {description: The UIDs of the pods that were given that notice., type: array, items: {type: string}}
                    evictions: {description: How often a gang that makeway does not admit has been evicted since it last ran whole., type: integer}
                    evictedAt: {description: When it was last evicted., type: string, format: date-time}
              conditions:
                description: Ready is true once the operator applies this generation.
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
