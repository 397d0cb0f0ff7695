"""`makeway snapshot`: save the planner's input, for `explain` and `status` to read offline."""

import gzip
import os
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from makeway.cli import options
from makeway.cli.output import as_yaml, counted, printable
from makeway.cli.snapshot.capture import encode_snapshot
from makeway.cli.snapshot.live import capture_cluster
from makeway.kube.client.login import connect
from makeway.model import keys
from makeway.model.errors import MakewayError


def command(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            show_default=False,
            help="Where to write; a name that ends in .gz is compressed. Default: standard output.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="The namespace that `explain` assumes in the snapshot, which holds them all.",
        ),
    ] = None,
    output: options.Output = options.Format.JSON,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    makeway_namespace: options.MakewayNamespace = keys.NAMESPACE,
) -> None:
    """Save all that the planner reads. It holds no env values, commands or Secrets."""
    capture = capture_cluster(connect(kubeconfig, context), makeway_namespace)
    if namespace:
        capture = msgspec.structs.replace(capture, default_namespace=namespace)
    data = encode_snapshot(capture)
    if output is options.Format.YAML:
        data = as_yaml(msgspec.json.decode(data)).encode()
    if file is None or str(file) == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        # It names every pod in the cluster, so it is for its owner's eyes.
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(gzip.compress(data, 6) if file.suffix == ".gz" else data)
    except OSError as error:
        raise MakewayError(f"cannot write {file}: {error.strerror}") from error
    nodes, pods = (counted(len(capture.objects[f"{noun}s"]), noun) for noun in ("node", "pod"))
    print(printable(f"Saved {nodes} and {pods} to {file}."), file=sys.stderr)
