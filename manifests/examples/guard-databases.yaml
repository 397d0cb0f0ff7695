# No preemption breaks a database's PodDisruptionBudget: neither makeway's nor the stock
# scheduler's. When the guard stops the scheduler, `preempt` lets makeway make the room instead.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: guard-databases}
spec:
  mode: DryRun
  preempt:
    for: {}
    from: {}
  protect:
  - match:
      podSelector:
        matchLabels: {app.kubernetes.io/component: database}
    strictBudget: true
    guard: true
