# In production namespaces, pods with no spread constraints of their own are spread over zones.
# Only one PlacementPolicy applies to a pod: the precedence puts this one first.
apiVersion: makeway.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: default-spread}
spec:
  mode: DryRun
  precedence: 10
  match:
    namespaceSelector:
      matchLabels: {environment: production}
  defaultSpread:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
