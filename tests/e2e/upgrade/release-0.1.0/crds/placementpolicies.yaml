apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementpolicies.makeway.dev
spec:
  group: makeway.dev
  scope: Cluster
  names:
    kind: PlacementPolicy
    plural: placementpolicies
    singular: placementpolicy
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
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Warning, type: string, jsonPath: '.status.conditions[?(@.status=="False")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          Sends new pods to the nodes that they prefer, and gives default topology spread to those
          that have none. One policy applies to a pod: the highest precedence, then the first name.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: Which pods are placed, and how.
            type: object
            required: [mode]
            properties:
              mode:
                description: >-
                  Enforce acts. DryRun changes no pod, says in an Event on each new pod what it
                  would have done, and never hides an enforced policy.
                type: string
                enum: [Enforce, DryRun]
              precedence:
                description: Of the policies that match a pod, the highest wins.
                type: integer
                format: int32
                default: 0
              match:
                description: The pods that it applies to. All fields must match; left out, every pod.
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
              preferredFirst:
                description: >-
                  The preferences that are tried on all nodes before anything else is scored. The
                  first decides and the second breaks ties. NodeAffinity ranks by the summed weight
                  of the pod's preferred terms. TaintToleration prefers nodes whose PreferNoSchedule
                  taints the pod tolerates by a toleration with that effect. A pod's annotation
                  makeway.dev/preferred-plugin overrides the list.
                type: array
                maxItems: 2
                items: {type: string, enum: [NodeAffinity, TaintToleration], maxLength: 15}
                x-kubernetes-validations:
                - rule: "size(self) < 2 || self[0] != self[1]"
                  message: must not name a plugin twice
              defaultSpread:
                description: >-
                  Topology spread constraints for pods that have none. Their selector is derived from
                  the pod's Services and its ReplicaSet, StatefulSet, ReplicationController or Job.
                  A pod that belongs to none of these is left alone.
                type: array
                maxItems: 16
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [topologyKey, whenUnsatisfiable]
                items:
                  type: object
                  required: [maxSkew, topologyKey, whenUnsatisfiable]
                  properties:
                    maxSkew:
                      description: How many more pods one domain may have than the emptiest.
                      type: integer
                      format: int32
                      minimum: 1
                    topologyKey:
                      description: The node label whose values are the domains.
                      type: string
                      maxLength: 317
                      x-kubernetes-validations: &label-key
                      - rule: "!format.qualifiedName().validate(self).hasValue()"
                        message: must be a label key, such as topology.kubernetes.io/zone
                    whenUnsatisfiable:
                      description: DoNotSchedule is a hard constraint, ScheduleAnyway a soft one.
                      type: string
                      enum: [DoNotSchedule, ScheduleAnyway]
                      maxLength: 14
                    minDomains:
                      description: With fewer domains than this, the emptiest counts as 0.
                      type: integer
                      format: int32
                      minimum: 1
                    nodeAffinityPolicy:
                      description: Whether only the nodes that the pod selects count. Honor if left out.
                      type: string
                      enum: [Honor, Ignore]
                    nodeTaintsPolicy:
                      description: Whether only the nodes that the pod tolerates count. Ignore if left out.
                      type: string
                      enum: [Honor, Ignore]
                    matchLabelKeys:
                      description: Only pods that share the new pod's values of these labels count.
                      type: array
                      maxItems: 16
                      items:
                        type: string
                        maxLength: 317
                        x-kubernetes-validations: *label-key
                    labelSelector:
                      description: Refused, since the selector is derived for each pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - rule: "!has(self.labelSelector)"
                    message: labelSelector must not be set, since it is derived for each pod
                  - rule: "!has(self.minDomains) || self.whenUnsatisfiable == 'DoNotSchedule'"
                    message: minDomains needs whenUnsatisfiable DoNotSchedule
              keepBuiltInSpread:
                description: >-
                  A pod with any constraint loses the scheduler's built-in ones. If true they are added
                  to defaultSpread: skew 3 by hostname and 5 by zone, both ScheduleAnyway.
                type: boolean
          status:
            description: What the operator makes of the policy.
            type: object
            properties:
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
