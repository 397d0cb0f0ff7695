"""`makeway status`: nodes and devices with their holders, and waiters, holds and drains."""

from typing import Annotated

import typer

from makeway.cli import options
from makeway.cli.drawing import show
from makeway.cli.output import print_data, warn
from makeway.cli.snapshot.source import Source
from makeway.cli.status.overview import overview_of
from makeway.cli.status.overview_text import draw_overview
from makeway.model import keys
from makeway.model.errors import MakewayError

_NODES_SHOWN = 40
_WAITERS_SHOWN = 20


def command(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", show_default=False, help="Show only these nodes."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help=f"Go past the first {_NODES_SHOWN} nodes and {_WAITERS_SHOWN} waiters."
        ),
    ] = False,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Show only the waiters in it."),
    ] = None,
    snapshot: options.SnapshotFile = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    makeway_namespace: options.MakewayNamespace = keys.NAMESPACE,
) -> None:
    """Show nodes and devices with their holders, and the waiters, holds and drains."""
    view = Source(kubeconfig, context, snapshot, makeway_namespace).read(events=False)
    if unknown := set(nodes or ()).difference(view.cluster.nodes):
        raise MakewayError(f"there is no node {min(unknown)}")
    for caveat in view.caveats:
        warn(caveat)
    limit = None if everything else _WAITERS_SHOWN
    overview = overview_of(view, nodes=set(nodes or ()), namespace=namespace, limit=limit)
    if output is options.Format.TEXT:
        show(draw_overview(overview, None if everything or nodes else _NODES_SHOWN))
    else:
        print_data(overview, output)
