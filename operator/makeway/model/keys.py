"""Labels, annotations, gates, taints and object names that are part of the public contract."""

GROUP = "makeway.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

WORKLOAD_LABEL = "makeway.dev/workload"
POD_SET_LABEL = "makeway.dev/pod-set"
WORKLOAD_GATE = "makeway.dev/workload"
ADMITTED_BY = "makeway.dev/admitted-by"
PLACEMENT_GATE = "makeway.dev/placement"
PREFERRED_PLUGIN = "makeway.dev/preferred-plugin"
PLACEMENT_POLICY = "makeway.dev/placement-policy"
EVICT_AT = "makeway.dev/evict-at"
READY_TO_EVICT = "makeway.dev/ready-to-evict"
CHECKPOINTED_AT = "makeway.dev/checkpointed-at"
MOVING = "makeway.dev/moving"
DETACHED_FROM = "makeway.dev/detached-from"
HOLD_TAINT = "makeway.dev/hold"
HOLD_GATE = "makeway.dev/hold"
BEFORE_HOLD = "makeway.dev/before-hold"
SETTINGS = "makeway.dev/settings"

NAMESPACE = "makeway"
LEASE = "makeway"
PAUSE_CONFIG_MAP = "makeway-pause"
CERTIFICATE_SECRET = "makeway-webhook-tls"
WEBHOOK_CONFIGURATION = "makeway"
WEBHOOK_SERVICE = "makeway-webhook"

KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
KUEUE_POD_SET = "kueue.x-k8s.io/podset"
DO_NOT_REMOVE = (
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
)
MIRROR_POD = "kubernetes.io/config.mirror"
HOSTNAME = "kubernetes.io/hostname"
DEFAULT_SCHEDULER = "default-scheduler"
