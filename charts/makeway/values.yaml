# makeway runs in the release's namespace. Its objects have fixed names: install one in a cluster.

image:
  repository: makeway
  tag: ""  # the chart's appVersion, if empty
  digest: ""  # sha256:...; decides the image, whatever the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []  # [{name: my-registry}]

# The flags of `makeway run`, without their dashes. These are the defaults:
flags: {}
  # kubeconfig:  # The kubeconfig. Default: $KUBECONFIG, ~/.kube/config, or the pod's own account.
  # context:  # The kubeconfig context to use.
  # dry-run: false  # Treat every policy as DryRun: plan and record only.
  # webhook-url:  # Register the webhooks at this URL, not at the Service.
  # max-open-preemptions: 50  # Preemptions under way at once.
  # max-open-per-namespace: 20  # The same, for one namespace's preemptors.
  # max-evictions-per-minute: 300  # A larger plan runs in an idle minute.
  # max-hold: "10m"  # The longest hold on a node, not counting notice.
  # record-ttl: "168h"  # How long a finished Preemption is kept.
  # max-records:  # The most finished Preemptions to keep. Default: no limit.
  # scheduler-preempts-devices: false  # The stock scheduler frees a node's own DRA devices: leave those cases to it.
  # kueue-priority: "pod"  # Whose priority ranks a Kueue gang.
  # release-margin: "30s"  # How long a victim may outstay its grace period.
  # refusal-wait: "1m"  # How long a hold is kept after a refused eviction.
  # backoff: "30s"  # The wait after a failed try. It doubles, up to 20x.
  # hold-taint-key: "makeway.dev/hold"  # The key of the taint that holds a node.
  # scheduler-name: []  # Also act for this scheduler's pods. Repeatable.
  # scheduler-user: []  # Whose preemptions the guard checks. Repeatable. Default: system:kube-scheduler.
  # lease-duration: "15s"  # How long a dead leader keeps a standby waiting.
  # log-level: "info"  # The lowest level that is logged.

replicas: 2  # one leads; all keep a warm cache and serve the webhooks
resources:  # for up to 1,000 nodes; docs/performance.md has the sizes for more
  requests: {cpu: 200m, memory: 320Mi}
  limits: {memory: 2Gi}

ports:
  http: 8080  # /healthz, /readyz and /metrics
  webhook: 9443
hostNetwork: false  # for a control plane that cannot reach the pod network

nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
topologySpreadConstraints:
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {app.kubernetes.io/name: makeway}
priorityClassName: ""  # if empty, the chart creates and uses makeway-operator
podDisruptionBudget:
  enabled: true

# No uid is set, so that OpenShift can assign one. The image's own is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true

commonLabels: {}  # on every object but the CRDs
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

crds:
  install: true  # upgraded with the chart
  keep: true  # false: uninstalling deletes them, and with them every policy, Workload and record

# After an uninstall, a Job runs `makeway cleanup` to remove what holds, gates and webhooks remain.
cleanup:
  enabled: true
  podAnnotations: {}

# Each entry is a policy's name and its spec. Nothing is evicted until one says `mode: Enforce`.
policies:
  preemption: {}
    # free-gpus:
    #   mode: DryRun
    #   preempt:
    #     for: {priorityClassNames: [inference]}
    #     from: {priorityClassNames: [batch]}
  taint: {}
  placement: {}

# A ValidatingAdmissionPolicy that keeps tenants from tolerating the hold taint.
admissionPolicy:
  enabled: false
  validationActions: [Deny]  # [Warn, Audit] shows first whom it would refuse
  exemptNamespaces: [kube-system]  # and makeway's own

networkPolicy:
  enabled: false
  webhookFrom: []  # the API server's addresses; anywhere, if empty
  metricsFrom:
  - namespaceSelector: {}
  egress:  # makeway calls the API server, and nothing else
  - ports: [{port: 443}, {port: 6443}, {port: 8443}]

monitoring:
  serviceMonitor:  # needs the Prometheus Operator
    enabled: false
    interval: 30s
    labels: {}
  alerts:  # a PrometheusRule; needs the Prometheus Operator
    enabled: false
    labels: {}
  dashboard:  # a ConfigMap, for Grafana's dashboard sidecar
    enabled: false
    labels: {grafana_dashboard: "1"}
