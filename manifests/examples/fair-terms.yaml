# Batch pods run for ten minutes at least, and get five more to checkpoint.
# Their budgets give way only to a priority of 100000 or more.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: fair-terms}
spec:
  mode: DryRun
  protect:
  - match: {priorityClassNames: [batch]}
    minRuntime: 10m
    notice: 5m
    allowDisruptionByPriorityGreaterThanOrEqual: 100000
