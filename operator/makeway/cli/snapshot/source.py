"""Where a command that only reads gets its view: the cluster, or a snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from makeway.cli.snapshot.capture import View, read_snapshot, view_of
from makeway.cli.snapshot.live import capture_cluster, with_client
from makeway.cli.snapshot.one_namespace import may_read_cluster, view_of_namespace
from makeway.kube.client.login import connect
from makeway.model import keys
from makeway.model.kinds import KINDS, Kind


@dataclass(frozen=True)
class Source:
    kubeconfig: str | None = None
    context: str | None = None
    snapshot: Path | None = None
    makeway_namespace: str = keys.NAMESPACE

    def read(self, *, events: bool = True, kinds: Sequence[Kind] = KINDS) -> View:
        if self.snapshot:
            return read_snapshot(self.snapshot)
        connection = connect(self.kubeconfig, self.context)
        return view_of(capture_cluster(connection, self.makeway_namespace, kinds, events=events))

    def read_at_least(self, namespace: str | None) -> View:
        """The cluster or, for a user who may not read that, one namespace."""
        if self.snapshot:
            return self.read()
        connection = connect(self.kubeconfig, self.context)
        if with_client(connection, may_read_cluster):
            return view_of(capture_cluster(connection, self.makeway_namespace))
        own = namespace or connection.namespace
        return with_client(connection, lambda client: view_of_namespace(client, own))
