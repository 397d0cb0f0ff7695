"""The check of `makeway doctor` that DaemonSets tolerate the hold.

Their controller creates no pod for a node whose taint the template does not tolerate, so there is
no pod to which makeway could add the toleration.
"""

from makeway.cli.doctor.finding import Finding, Install, passed, warning
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.retry import retry_while_overloaded
from makeway.model.meta import Object, Shape
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.reservations import hold_taint
from makeway.model.selectors import Toleration, tolerated

_CHECK = "daemonsets"


class _DaemonPodSpec(Shape, frozen=True):
    tolerations: tuple[Toleration, ...] | None = None


class _DaemonTemplate(Shape, frozen=True):
    spec: _DaemonPodSpec = _DaemonPodSpec()


class _DaemonSetSpec(Shape, frozen=True):
    template: _DaemonTemplate = _DaemonTemplate()


class _DaemonSet(Object, frozen=True):
    spec: _DaemonSetSpec = _DaemonSetSpec()


async def check_daemon_sets(install: Install) -> list[Finding]:
    if not install.view.cluster.all(PreemptionPolicy):
        return []
    try:
        daemon_sets = await retry_while_overloaded(lambda: _list(install.client))
    except StatusError as error:
        return [warning(_CHECK, f"not checked: {error}")]
    hold = hold_taint(install.view.settings.hold_taint_key, "any-value")
    kept_out = [
        each.key
        for each in daemon_sets
        if not tolerated(hold, each.spec.template.spec.tolerations or ())
    ]
    if not kept_out:
        return [passed(_CHECK, "none is kept off a held node")]
    return [
        warning(
            _CHECK,
            f"these start no new pod on a node until its hold ends: {', '.join(sorted(kept_out))}",
            f"add the toleration {{key: {hold.key}, operator: Exists, effect: NoSchedule}}",
        )
    ]


async def _list(client: ApiClient) -> list[_DaemonSet]:
    pages = client.pages("/apis/apps/v1/daemonsets", {})
    return [client.decode(bytes(i), _DaemonSet) async for page in pages for i in page.items or ()]
