# Move pods of Deployments, replacement first, when free room is too scattered for a waiting pod.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata:
  name: relocate
spec:
  mode: DryRun
  relocate:
    for: {}
    from:
      namespaceSelector:
        matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, makeway]}
    maxMoves: 8
    readyTimeout: 10m
