# Four pods that start together, in one rack, or not at all.
apiVersion: makeway.dev/v1alpha1
kind: Workload
metadata: {name: train}
spec:
  podSets:
  - name: main
    count: 4
    topologyRequest: {required: example.com/rack}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  podFailurePolicy:  # a move or a preemption does not count against backoffLimit
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {makeway.dev/workload: train}
    spec:
      restartPolicy: Never
      schedulingGates: [{name: makeway.dev/workload}]
      containers:
      - name: main
        image: example.com/train
        resources:
          requests: {cpu: "12"}
