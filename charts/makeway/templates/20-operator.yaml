{{- if eq (int .Values.ports.http) (int .Values.ports.webhook) }}
{{- fail "ports.http and ports.webhook must differ" }}
{{- end }}
{{- if not .Values.priorityClassName }}
# The highest priority that a user's class may have, so that the operator is nobody's victim.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: makeway-operator
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
value: 1000000000
description: For the makeway operator itself.
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}  # one leads; all keep a warm cache and serve webhooks
  strategy:
    {{- if .Values.hostNetwork }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # a new pod may need an old one's host ports
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: makeway}
  template:
    metadata:
      labels:
        {{- include "makeway.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: makeway
      priorityClassName: {{ .Values.priorityClassName | default "makeway-operator" | quote }}
      {{- include "makeway.podSpec" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
      - name: makeway
        {{- include "makeway.container" . | nindent 8 }}
        args:
        - run
        - --http-address=:{{ .Values.ports.http }}
        - --webhook-address=:{{ .Values.ports.webhook }}
        {{- with include "makeway.flags" .Values.flags | trim }}
        {{- . | nindent 8 }}
        {{- end }}
        ports:
        - {name: http, containerPort: {{ .Values.ports.http }}}
        - {name: webhook, containerPort: {{ .Values.ports.webhook }}}
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        lifecycle:
          preStop:  # the Service sends it reviews for a moment yet, and the webhooks fail open
            sleep: {seconds: 3}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: makeway}
{{- end }}
