{{- if .Values.monitoring.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labelsWith" (list . .Values.monitoring.alerts.labels) | nindent 4 }}
spec:
  {{- (.Files.Get "files/alerts.yaml" | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: makeway-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labelsWith" (list . .Values.monitoring.dashboard.labels) | nindent 4 }}
data:
  makeway.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
