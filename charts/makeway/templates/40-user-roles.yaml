# Roles for people. The first two extend the built-in view, edit and admin roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: makeway-view-workloads
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [makeway.dev]
  resources: [workloads]
  verbs: [get, list, watch]
---
# Without workloads/status: an admission is the operator's to write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: makeway-edit-workloads
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [makeway.dev]
  resources: [workloads]
  verbs: [create, patch, update, delete, deletecollection]
---
# For `makeway explain`, `status`, `report` and `snapshot`. It reads every namespace's pods: bind it
# to those who run the cluster, not to tenants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: makeway-viewer
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
rules:
- apiGroups: [makeway.dev]
  resources: [placementpolicies, preemptionpolicies, preemptions, taintpolicies, workloads]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources:
  - events
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - replicationcontrollers
  - resourcequotas
  - services
  verbs: [get, list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [makeway-pause]
  verbs: [get, list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [makeway]
  verbs: [get]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses, workloads]
  verbs: [get, list]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, storageclasses, volumeattachments]
  verbs: [get, list]
- apiGroups: [resource.k8s.io]
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs: [get, list]
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, workloadpriorityclasses, workloads]
  verbs: [get, list]
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [podgroups]
  verbs: [get, list]
