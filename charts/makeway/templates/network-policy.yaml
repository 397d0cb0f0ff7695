{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: makeway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: makeway}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: webhook}]
    {{- with .Values.networkPolicy.webhookFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- with .Values.networkPolicy.metricsFrom }}
  - ports: [{port: http}]
    from: {{ toJson . }}
  {{- end }}
  egress: {{ toJson .Values.networkPolicy.egress }}
{{- end }}
