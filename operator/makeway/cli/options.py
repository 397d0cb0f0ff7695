"""The flags that commands share. They work as kubectl's do."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="The kubeconfig. Default: $KUBECONFIG, ~/.kube/config, or the pod's own account.",
    ),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", help="The pod's namespace. Default: the context's."
    ),
]
OwnNamespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace makeway runs in.")
]
MakewayNamespace = Annotated[
    str, typer.Option("--makeway-namespace", metavar="NAME", help="The namespace makeway runs in.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
SnapshotFile = Annotated[
    Path | None,
    typer.Option(
        "--snapshot", metavar="FILE", help="Read a saved snapshot, and contact no cluster."
    ),
]
