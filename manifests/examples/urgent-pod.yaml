# A high-priority pod that needs two GPUs. After batch-pods.yaml, it stays Pending without makeway.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: inference}
value: 1000
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.example.com, count: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: urgent}
spec:
  priorityClassName: inference
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: two-gpus}
  containers:
  - name: main
    image: example.com/serve
    resources:
      claims: [{name: gpu}]
