"""The labels and annotations that steer the simulated kubelets. All may be changed at any time."""

# Node label. Nodes without it are never touched.
SIMULATED = "sandbox.makeway.dev/simulated"
# Node annotation, "true": its kubelet says nothing, so no pod there starts or is confirmed stopped.
DEAD = "sandbox.makeway.dev/dead"

# Pod annotations. Times are seconds, or "never"; the default is 0.
START_SECONDS = "sandbox.makeway.dev/start-seconds"
STOP_SECONDS = "sandbox.makeway.dev/stop-seconds"  # not cut short by the grace period
READY = "sandbox.makeway.dev/ready"  # "false": Running, but not Ready
FINISH = "sandbox.makeway.dev/finish"  # "Succeeded" or "Failed": the containers exit now
HELM_HOOK = "helm.sh/hook"  # any value: it succeeds at once, or Helm would wait for it in vain

NEVER = "never"
