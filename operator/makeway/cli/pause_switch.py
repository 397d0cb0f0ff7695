"""Sets and clears the ConfigMap that pauses makeway, and says whether an operator will see it."""

import contextlib

from makeway.cli.options import Format
from makeway.cli.output import Row, print_data, say, warn
from makeway.cli.snapshot.live import leader_of, read_operator, with_client
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import connect
from makeway.kube.client.retry import retry_while_overloaded
from makeway.kube.leader_election import Lease
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF

_KIND = KIND_OF[PauseSwitch]
_WORDS = {
    (
        True,
        True,
    ): "Paused: open preemptions are abandoned, and nothing is evicted until `makeway resume`.",
    (True, False): "makeway was paused already.",
    (False, True): "Resumed.",
    (False, False): "makeway was not paused.",
}


class Flipped(Row, frozen=True, kw_only=True):
    namespace: str
    paused: bool
    changed: bool
    leader: str


def flip(
    kubeconfig: str | None, context: str | None, namespace: str, output: Format, *, paused: bool
) -> None:
    result = with_client(connect(kubeconfig, context), lambda c: _flip(c, namespace, paused))
    if output is Format.TEXT:
        say(_WORDS[paused, result.changed])
    else:
        print_data(result, output)


async def _flip(client: ApiClient, namespace: str, paused: bool) -> Flipped:
    operator = await read_operator(client, namespace)
    if not operator.has_lease and (other := await _running_elsewhere(client, namespace)):
        raise MakewayError(
            f"nothing was changed: there is no makeway Lease in namespace {namespace}, "
            f"and makeway runs in {other}; use -n {other}"
        )
    changed = await (_create if paused else _delete)(client, namespace)
    if not operator.has_lease:
        warn(
            f"found no makeway Lease in namespace {namespace}, so no operator runs there. "
            "This holds for one that starts there later; if makeway runs elsewhere, name its "
            "namespace with -n"
        )
    elif not operator.leader:
        warn(f"no operator holds the Lease in namespace {namespace}; this holds once one does")
    return Flipped(namespace=namespace, paused=paused, changed=changed, leader=operator.leader)


async def _running_elsewhere(client: ApiClient, namespace: str) -> str | None:
    named = {"fieldSelector": f"metadata.name={keys.LEASE}"}
    with contextlib.suppress(
        StatusError
    ):  # only a courtesy: it must never keep a pause from working
        async for page in client.pages("/apis/coordination.k8s.io/v1/leases", named):
            for item in page.items or ():
                lease = client.decode(bytes(item), Lease)
                ours = keys.SETTINGS in lease.metadata.annotations
                if ours and lease.namespace != namespace and leader_of(lease):
                    return lease.namespace
    return None


async def _create(client: ApiClient, namespace: str) -> bool:
    # No labels: a GitOps tool prunes what it takes for its own.
    body = {
        "metadata": {"name": keys.PAUSE_CONFIG_MAP},
        "data": {"note": "makeway evicts nothing while this exists. `makeway resume` deletes it."},
    }
    try:
        await retry_while_overloaded(
            lambda: client.request("POST", client.path(_KIND, namespace), body=body)
        )
    except StatusError as error:
        if error.status == 404:
            raise MakewayError(
                f"nothing was paused: there is no namespace {namespace}, and so no makeway Lease "
                "in it; name makeway's namespace with -n"
            ) from error
        if error.status != 409:
            raise
        return False
    return True


async def _delete(client: ApiClient, namespace: str) -> bool:
    path = client.path(_KIND, namespace, keys.PAUSE_CONFIG_MAP)
    try:
        await retry_while_overloaded(lambda: client.request("DELETE", path))
    except StatusError as error:
        if error.status != 404:
            raise
        return False
    return True
