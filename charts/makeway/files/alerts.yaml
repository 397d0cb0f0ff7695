# `make manifests` writes this file from manifests/monitoring/alerts.yaml. Do not edit it.
# Without the Prometheus Operator, use what is under `spec` as a plain rules file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: makeway
  namespace: makeway
  labels: {app.kubernetes.io/name: makeway}
spec:
  groups:
  - name: makeway
    rules:
    - alert: MakewayNoLeader
      expr: absent(makeway_leader == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No makeway replica leads, so nothing is preempted and no hold or gate is released.
        description: Run `makeway doctor`. If it will stay down, run `makeway cleanup`.
    - alert: MakewayStaleCache
      expr: makeway_cache_fresh == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A makeway replica cannot follow the API server, and will evict nothing.
        description: Read the log of {{ $labels.pod }} for the watch that fails.
    - alert: MakewayWastedEvictions
      expr: sum(increase(makeway_wasted_evictions_total[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: makeway evicted pods in the last hour, and their preemptor gained nothing.
        description: The Abandoned records in `kubectl get preemptions` name the cause.
    - alert: MakewayWaitersBlocked
      expr: max by (reason) (makeway_waiters) > 0
      for: 1h
      labels: {severity: info}
      annotations:
        summary: For an hour, some preemptor has been blocked by {{ $labels.reason }}.
        description: Run `makeway status` for the waiters, then `makeway explain` on one.
    - alert: MakewayGangStuck
      expr: max(makeway_stuck_gang_devices) and max(makeway_stuck_gangs) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A gang lacks a member and can be neither repaired nor stopped, so {{ $value }} devices idle.
        description: Run `makeway doctor` for the gangs, and what each is stuck on.
    - alert: MakewayReconcileErrors
      expr: sum by (controller) (rate(makeway_reconcile_errors_total[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: makeway's {{ $labels.controller }} controller keeps failing.
        description: Read the leader's log.
    - alert: MakewayWritesRefused
      # A refused preemption backs off for up to 10 minutes, so the window is longer than that.
      expr: sum by (resource) (increase(makeway_refused_writes_total[15m])) > 0
      for: 20m
      labels: {severity: warning}
      annotations:
        summary: The API server keeps refusing makeway's writes to {{ $labels.resource }}.
        description: >-
          `kubectl get events -A --field-selector reason=WriteRefused` gives its answers.
          Look for a missing permission, or an admission webhook or policy.
    - alert: MakewayGuardRefusing
      expr: sum(rate(makeway_guard_refusals_total[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: For 15 minutes, the scheduler has kept asking for pods that makeway's guard refuses.
        description: Run `makeway doctor`, which names the waiting pods and what would help.
    - alert: MakewayUnreadableObjects
      expr: max(makeway_unreadable_objects) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: makeway cannot decode some objects.
        description: The operator's log names them.
    - alert: MakewayWebhookErrors
      expr: sum by (webhook) (rate(makeway_webhook_errors_total[5m])) > 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: makeway's {{ $labels.webhook }} webhook lets requests through because of errors.
        description: Its policies are not applied to those requests. Read the operator's log.
    - alert: MakewayWebhookSlow
      expr: >-
        histogram_quantile(0.99, sum by (webhook, le) (rate(makeway_webhook_seconds_bucket[5m]))) > 1
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: makeway's {{ $labels.webhook }} webhook takes over a second for 1% of requests.
        description: It fails open when it times out. Check whether the operator is short of CPU.
    - alert: MakewayCertificateExpiring
      expr: (makeway_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: makeway's webhook certificate runs out within a week, and has not been rotated.
        description: Check that the operator can update the Secret makeway-webhook-tls.
    - alert: MakewayLeftPaused
      expr: max(makeway_paused) == 1
      for: 6h
      labels: {severity: info}
      annotations:
        summary: makeway has been paused for six hours.
        description: Run `makeway resume` when the emergency is over.
