# The stock scheduler never preempts for this class. makeway does, for any resource, and breaks
# no PodDisruptionBudget. It first gives an autoscaler a minute to answer.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: serving}
value: 2000
preemptionPolicy: Never
---
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: take-over}
spec:
  mode: DryRun
  preempt:
    for: {priorityClassNames: [serving]}
    from: {}
    takeOver: [serving]
    delay: 1m
