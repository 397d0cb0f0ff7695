# The hosts of one multi-host worker replica are one gang. Ray replaces other workers one by one.
# The head is never evicted, since its cluster would be lost with it.
# To evict a Ray cluster only whole, use one rule instead: `groupBy: [ray.io/cluster]`.
apiVersion: makeway.dev/v1alpha1
kind: PreemptionPolicy
metadata: {name: group-by-ray}
spec:
  mode: DryRun
  protect:
  - match: {}
    groupBy: [ray.io/cluster, ray.io/worker-group-replica-name]
  - match: {podSelector: {matchLabels: {ray.io/node-type: head}}}
    preemptible: false
