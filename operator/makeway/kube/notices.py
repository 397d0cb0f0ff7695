"""The annotation that tells a pod when it will be evicted."""

from makeway.kube.api import Api
from makeway.kube.client import ApiError
from makeway.model import keys
from makeway.model.pod import Pod
from makeway.model.units import format_time


async def give_notice(api: Api, pod: Pod, at: float) -> None:
    await _annotate(api, pod, format_time(at))


async def withdraw_notice(api: Api, pod: Pod) -> None:
    await _annotate(api, pod, None)


async def _annotate(api: Api, pod: Pod, value: str | None) -> None:
    if pod.annotations.get(keys.EVICT_AT) == value:
        return
    try:
        await api.patch(pod, {"metadata": {"annotations": {keys.EVICT_AT: value}}})
    except ApiError as error:
        if error.status != 404:
            raise
