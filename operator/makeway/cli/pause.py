"""`makeway pause`: the emergency stop."""

from makeway.cli import options
from makeway.cli.pause_switch import flip
from makeway.model import keys


def command(
    namespace: options.OwnNamespace = keys.NAMESPACE,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Stop at once: open preemptions are abandoned and nothing is evicted. The guard stays."""
    flip(kubeconfig, context, namespace, output, paused=True)
