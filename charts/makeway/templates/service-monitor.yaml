{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labelsWith" (list . .Values.monitoring.serviceMonitor.labels) | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: makeway, app.kubernetes.io/component: metrics}
  endpoints:
  - {port: http, path: /metrics, interval: {{ .Values.monitoring.serviceMonitor.interval }}}
{{- end }}
