# What the operator may do. The end-to-end tests run it under exactly these rules.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: makeway
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
rules:
{{ include "makeway.clusterRules" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: makeway
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: makeway}
subjects:
- {kind: ServiceAccount, name: makeway, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
rules:
{{ include "makeway.namespaceRules" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: makeway}
subjects:
- {kind: ServiceAccount, name: makeway, namespace: {{ .Release.Namespace | quote }}}
