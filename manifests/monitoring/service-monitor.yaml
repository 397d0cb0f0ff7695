# `make manifests` writes this file from charts/makeway. Do not edit it.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: makeway, app.kubernetes.io/component: metrics}
  endpoints:
  - {port: http, path: /metrics, interval: 30s}
