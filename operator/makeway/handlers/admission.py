"""The two admission webhooks: their Kopf handlers, and the server that Kopf takes reviews from.

Whatever goes wrong in here, the request is let through. While a watch is down they answer from the
last view: a review is not repeated, so what it misses is missed for the life of the pod.
"""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, cast

import kopf
import msgspec
import structlog
from aiohttp import web

from makeway.controllers.runtime import Runtime
from makeway.controllers.webhooks import guard, mutation
from makeway.controllers.webhooks.registration import GUARD, MUTATE, PREEMPTED
from makeway.kube import metrics
from makeway.model.meta import key_of

log = structlog.get_logger()

_MAX_REVIEW_BYTES = 8 * 2**20  # two objects of the largest size that the API server takes
_ANSWER_SECONDS = 2.5  # the API server gives up after 3

_json_patch: ContextVar[list[dict[str, Any]]] = ContextVar("json_patch")
"""This review's patch. Kopf would find it by comparing two pods, at a third of a review's cost."""


def register(
    registry: kopf.OperatorRegistry,
    runtime: Callable[[], Runtime],
    scheduler_users: Collection[str],
) -> None:
    @kopf.on.validate("", "v1", "pods", id=GUARD, subresource="*", registry=registry)
    async def guard_pod(**review: Any) -> None:
        pod, now = review["body"], runtime()
        if now.settings.dry_run or review["userinfo"].get("username") not in scheduler_users:
            return
        if review["operation"] != "DELETE" and not _marked_as_victim(pod):
            return
        try:
            key = key_of(pod.metadata.namespace, pod.metadata.name)
            refusal = await guard.refusal(now, key, pod.metadata.uid, dry_run=review["dryrun"])
        except Exception:  # Kopf would turn it into a denial
            _report(GUARD)
            return
        finally:
            _empty(pod)
        if refusal:
            raise kopf.AdmissionError(refusal, code=403)

    @kopf.on.mutate("", "v1", "pods", id=MUTATE, operations=["CREATE"], registry=registry)
    async def mutate_pod(**review: Any) -> None:
        if review["operation"] != "CREATE":
            return
        try:
            pod = dict(review["body"])
            change = mutation.mutate(runtime(), pod)
        except Exception:
            _report(MUTATE)
            return
        _json_patch.get().extend(_operations(pod, change.patch))
        review["warnings"].extend(change.warnings)
        _empty(pod)


def _operations(
    current: Mapping[str, Any], merge_patch: Mapping[str, Any], path: str = ""
) -> Iterator[dict[str, Any]]:
    """The JSON patch for a merge patch that removes no field."""
    for name, value in merge_patch.items():
        pointer = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if isinstance(value, dict) and isinstance(current.get(name), dict):
            yield from _operations(current[name], value, pointer)
        else:
            yield {"op": "add", "path": pointer, "value": value}


def _empty(pod: Mapping[str, Any]) -> None:
    """Kopf makes a deep copy of the pod after each review, even with no patch to apply."""
    for part in pod.values():
        if isinstance(part, dict):
            part.clear()


def _marked_as_victim(pod: kopf.Body) -> bool:
    return any(
        (condition.get("type"), condition.get("status"), condition.get("reason"))
        == ("DisruptionTarget", "True", PREEMPTED)
        for condition in pod.status.get("conditions") or ()
    )


def _report(webhook: str) -> None:
    metrics.WEBHOOK_ERRORS.labels(webhook).inc()
    log.exception("a webhook failed, and let the request through", webhook=webhook)


class AdmissionServer:
    """Kopf's `settings.admission.server`.

    Kopf's stock server closes its port to change certificates, and whenever Kopf restarts, and
    shares a port that is in use. This one listens for the life of the process.
    """

    def __init__(self, can_decide: Callable[[], bool]) -> None:
        self._can_decide = can_decide
        self._review: kopf.WebhookFn | None = None
        self.application = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        # Any prefix will do, since --webhook-url may have a path.
        self.application.router.add_post(
            f"/{{prefix:(.*/)?}}{{hook:{GUARD}|{MUTATE}}}", self._serve
        )

    @property
    def attached(self) -> bool:
        return self._review is not None

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        # Kept when Kopf stops: it needs none of Kopf's tasks, and a failed watch of Kopf's
        # must not drop the guard.
        self._review = fn
        await asyncio.Event().wait()
        yield {}  # never reached: only Kopf's own registration, which is off, wants an address

    async def _serve(self, http: web.Request) -> web.Response:
        began, hook = time.perf_counter(), http.match_info["hook"]
        try:
            review = msgspec.json.decode(await http.read())
            uid = review["request"]["uid"]
        except ConnectionError:
            # The API server hangs up when its own client does, as the scheduler does on its other
            # victims once one is refused. aiohttp would log a traceback.
            raise web.HTTPBadRequest(text="the request was cut short\n") from None
        except (msgspec.DecodeError, KeyError, TypeError, RecursionError):
            raise web.HTTPBadRequest(text="this is not an AdmissionReview\n") from None
        answer = await self._decide(hook, review) or {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": uid, "allowed": True},
        }
        metrics.WEBHOOK_SECONDS.labels(hook).observe(time.perf_counter() - began)
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    async def _decide(self, hook: str, review: Any) -> object | None:
        if self._review is None or not self._can_decide():
            return None
        try:
            _normalise(review["request"])
            _json_patch.set([])
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._review(review, webhook=cast(Any, hook))
            status = answer["response"].get("status")
            if status and status["code"] != 403:
                raise RuntimeError(status["message"])
            if patch := _json_patch.get():
                answer["response"]["patch"] = base64.b64encode(msgspec.json.encode(patch)).decode()
                answer["response"]["patchType"] = "JSONPatch"
        except Exception:
            _report(hook)
            return None
        return answer


def _normalise(request: dict[str, Any]) -> None:
    """One pod, with its namespace. Given the old one too, Kopf would compare the two."""
    pod = request["object"] = request.get("object") or request["oldObject"]
    request["oldObject"] = None
    metadata = pod.setdefault("metadata", {})
    metadata["namespace"] = metadata.get("namespace") or request.get("namespace", "")
