apiVersion: v1
kind: Namespace
metadata:
  name: makeway
  labels:
    app.kubernetes.io/name: makeway
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
