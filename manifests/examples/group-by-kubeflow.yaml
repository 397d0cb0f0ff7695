# The pods of a PyTorchJob, TFJob, MPIJob or other Kubeflow v1 job are one gang.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: group-by-kubeflow}
spec:
  mode: DryRun
  protect:
  - match: {}
    groupBy: [training.kubeflow.org/job-name]
