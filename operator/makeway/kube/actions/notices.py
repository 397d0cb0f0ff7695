"""The annotation that tells a pod when it will be evicted."""

from makeway.kube.actions.admission import undone_by_admission
from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.model import keys
from makeway.model.pod import Pod
from makeway.model.units import format_time


async def give_notice(api: Api, pod: Pod, at: float) -> None:
    await _annotate(api, pod, {keys.EVICT_AT: format_time(at)})


async def withdraw_notice(api: Api, pod: Pod) -> None:
    """The pod's answer goes too, or it would cut short a notice that comes days later."""
    await _annotate(api, pod, {keys.EVICT_AT: None, keys.READY_TO_EVICT: None})


async def _annotate(api: Api, pod: Pod, annotations: dict[str, str | None]) -> None:
    if pod.annotations.get(keys.EVICT_AT) == annotations[keys.EVICT_AT]:
        return
    try:
        pod = await api.patch(pod, {"metadata": {"annotations": annotations}})
    except StatusError as error:
        if error.status != 404:
            raise
        return
    if annotations[keys.EVICT_AT] and keys.EVICT_AT not in pod.annotations:
        raise undone_by_admission()
