"""`makeway resume`: undo a pause."""

from makeway.cli import options
from makeway.cli.pause_switch import flip
from makeway.model import keys


def command(
    namespace: options.OwnNamespace = keys.NAMESPACE,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Carry on after `makeway pause`."""
    flip(kubeconfig, context, namespace, output, paused=False)
