# Pods fill the nodes that they prefer before they go anywhere else.
apiVersion: makeway.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: preferred-first}
spec:
  mode: DryRun
  preferredFirst: [NodeAffinity, TaintToleration]
