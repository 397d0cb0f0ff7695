# Inference pods may take devices from batch pods, within every PodDisruptionBudget.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: free-gpus}
spec:
  mode: DryRun  # read `kubectl get preemptions`, then change this to Enforce
  preempt:
    for: {priorityClassNames: [inference]}
    from: {priorityClassNames: [batch]}
