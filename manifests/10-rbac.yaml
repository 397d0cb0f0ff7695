# `make manifests` writes this file from charts/makeway. Do not edit it.
# What the operator may do. The end-to-end tests run it under exactly these rules.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: makeway
  labels:
    app.kubernetes.io/name: makeway
rules:
# Everything that the scheduler's verdict depends on.
- apiGroups: [""]
  resources:
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - replicationcontrollers
  - resourcequotas
  - services
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs: [get, list, watch]
# Gangs that other schedulers and controllers define.
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [podgroups]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [workloads]
  verbs: [get, list, watch]
# To notice Kueue or a kind of PodGroup when it is installed later.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]

# Holds, tolerations, gates, notices and nominations.
- apiGroups: [""]
  resources: [nodes, pods, pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# For a budget override that a policy permits, and for gang members that never started.
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]

# Kueue stops its own Workloads: makeway debits their budgets, then writes the Evicted condition.
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, workloadpriorityclasses, workloads]
  verbs: [get, list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [patch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets/status]
  verbs: [patch]

# To ask a cluster autoscaler for a node.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create, delete]

# Its own kinds. It cannot change a policy.
- apiGroups: [makeway.dev]
  resources: [placementpolicies, preemptionpolicies, preemptions, taintpolicies, workloads]
  verbs: [get, list, watch]
- apiGroups: [makeway.dev]
  resources:
  - placementpolicies/status
  - preemptionpolicies/status
  - preemptions/status
  - taintpolicies/status
  - workloads/status
  verbs: [patch, update]
- apiGroups: [makeway.dev]
  resources: [preemptions]
  verbs: [create, patch, update, delete]

# Its two webhook configurations exist only while something needs them.
# RBAC cannot limit `create` to a name.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [makeway]
  verbs: [get, list, watch, patch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: makeway
  labels:
    app.kubernetes.io/name: makeway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: makeway}
subjects:
- {kind: ServiceAccount, name: makeway, namespace: "makeway"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [makeway]
  verbs: [get, list, watch, patch, update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [makeway-webhook-tls]
  verbs: [get, list, watch, patch, update]
# `makeway pause` writes this; the operator only reads it.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [makeway-pause]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: makeway}
subjects:
- {kind: ServiceAccount, name: makeway, namespace: "makeway"}
