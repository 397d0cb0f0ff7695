# A Workload that loses a node for 30 s gets another. Nodes tainted example.com/dedicated are
# drained of Workloads, with two minutes' notice.
apiVersion: makeway.dev/v1alpha1
kind: TaintPolicy
metadata: {name: hot-swap}
spec:
  mode: DryRun
  recovery: HotSwap
  delay: 30s
  drainTaints: [example.com/dedicated]
  notice: 2m
