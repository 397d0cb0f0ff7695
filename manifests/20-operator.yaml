# `make manifests` writes this file from charts/makeway. Do not edit it.
# The highest priority that a user's class may have, so that the operator is nobody's victim.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: makeway-operator
  labels:
    app.kubernetes.io/name: makeway
value: 1000000000
description: For the makeway operator itself.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: makeway}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: makeway
  namespace: "makeway"
  labels:
    app.kubernetes.io/name: makeway
spec:
  replicas: 2  # one leads; all keep a warm cache and serve webhooks
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: makeway}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: makeway
    spec:
      serviceAccountName: makeway
      priorityClassName: "makeway-operator"
      enableServiceLinks: false  # they would add MAKEWAY_* variables
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
      - name: tmp  # the webhook's key is copied here from its Secret
        emptyDir: {medium: Memory, sizeLimit: 16Mi}
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: makeway
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      containers:
      - name: makeway
        image: makeway:0.2.0
        imagePullPolicy: IfNotPresent
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 200m
            memory: 320Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        args:
        - run
        - --http-address=:8080
        - --webhook-address=:9443
        ports:
        - {name: http, containerPort: 8080}
        - {name: webhook, containerPort: 9443}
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
