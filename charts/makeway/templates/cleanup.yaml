{{- /*
It runs after the uninstall, when the operator has lost its permissions and can put nothing back.
The Job therefore brings permissions of its own. Its pod has another name label, so that neither
the Services nor the budget select it.
*/}}
{{- define "makeway.cleanupMetadata" -}}
name: makeway-cleanup
labels:
  {{- include "makeway.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.cleanup.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "makeway.cleanupMetadata" . | nindent 2 }}
{{- range $kind, $rules := dict "ClusterRole" "makeway.clusterRules" "Role" "makeway.namespaceRules" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "makeway.cleanupMetadata" $ | nindent 2 }}
rules:
{{ include $rules $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "makeway.cleanupMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: makeway-cleanup}
subjects:
- {kind: ServiceAccount, name: makeway-cleanup, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# The operator's is gone by now, and the namespace may deny all that no policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "makeway.cleanupMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: makeway-cleanup}
  policyTypes: [Ingress, Egress]
  egress: {{ toJson .Values.networkPolicy.egress }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "makeway.cleanupMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- $labels := include "makeway.labelsWith" (list . .Values.podLabels) | fromYaml }}
        {{- set $labels "app.kubernetes.io/name" "makeway-cleanup" | toYaml | nindent 8 }}
      annotations:
        helm.sh/hook: post-delete
        {{- with .Values.cleanup.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: makeway-cleanup
      restartPolicy: Never
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- /* The nodes that it could run on may be among those that it is to release. */}}
      {{- $hold := dict "key" (include "makeway.holdKey" .) "operator" "Exists" }}
      {{- $values := set (deepCopy .Values) "tolerations" (append (.Values.tolerations | default list) $hold) }}
      {{- include "makeway.podSpec" (dict "Values" $values) | nindent 6 }}
      containers:
      - name: cleanup
        {{- include "makeway.container" . | nindent 8 }}
        args:
        - cleanup
        - --namespace={{ .Release.Namespace }}
        - --hold-taint-key={{ include "makeway.holdKey" . }}
        {{- with include "makeway.flags" (pick (.Values.flags | default dict) "kubeconfig" "context") | trim }}
        {{- . | nindent 8 }}
        {{- end }}
{{- end }}
