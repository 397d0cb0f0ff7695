# Pods that ask for GPUs or other devices fill few nodes, so that whole nodes stay free for large pods.
# Only one PlacementPolicy applies to a pod: the precedence puts this one ahead of preferred-first.
apiVersion: makeway.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: pack}
spec:
  mode: DryRun
  precedence: 5
  preferredFirst: [NodeAffinity, TaintToleration]
  pack: true
  # Set this too if pods without devices run on the nodes that have them:
  # packAllPods: true
