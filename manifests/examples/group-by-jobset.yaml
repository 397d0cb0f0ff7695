# The pods of all Jobs of a JobSet are one gang. A Kubeflow TrainJob runs as a JobSet too.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: group-by-jobset}
spec:
  mode: DryRun
  protect:
  - match: {}
    groupBy: [jobset.sigs.k8s.io/jobset-name]
