# The operator registers its own webhook configurations at this Service, while a policy needs them.
apiVersion: v1
kind: Service
metadata:
  name: makeway-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labelsWith" (list . (dict "app.kubernetes.io/component" "webhook")) | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: makeway}
  ports:
  - {name: https, port: 443, targetPort: webhook}
---
apiVersion: v1
kind: Service
metadata:
  name: makeway-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "makeway.labelsWith" (list . (dict "app.kubernetes.io/component" "metrics")) | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: makeway}
  publishNotReadyAddresses: true  # a replica in trouble is the one to look at
  ports:
  - {name: http, port: 8080, targetPort: http}
