# The pods of an Indexed Job are one gang: evicted together, and preempted for together.
# Only Indexed Jobs match, since the pods of other Jobs seldom depend on each other.
# The second expression leaves the Jobs of a JobSet to group-by-jobset.yaml.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: group-by-job}
spec:
  mode: DryRun
  protect:
  - match:
      podSelector:
        matchExpressions:
        - {key: batch.kubernetes.io/job-completion-index, operator: Exists}
        - {key: jobset.sigs.k8s.io/jobset-name, operator: DoesNotExist}
    groupBy: [batch.kubernetes.io/controller-uid]
