"""`makeway sandbox`: a real local control plane with simulated GPU nodes, until interrupted."""

import contextlib
import shlex
import shutil
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from makeway.model.keys import NAMESPACE
from makeway.sandbox import objects
from makeway.sandbox.binaries import BIN_VARIABLE
from makeway.sandbox.components import Options
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.install import install_crds

BinFolder = Annotated[
    Path | None,
    typer.Option(
        "--bin",
        envvar=BIN_VARIABLE,
        help="A folder with etcd and the Kubernetes server programs, to use instead of fetching.",
    ),
]


def command(
    nodes: Annotated[int, typer.Option(min=0, max=5000, help="Simulated nodes.")] = 4,
    gpus: Annotated[int, typer.Option(min=0, max=128, help="GPUs on each node.")] = 4,
    crds: Annotated[bool, typer.Option(help="Install makeway's CRDs and namespace.")] = True,
    dra: Annotated[bool, typer.Option(help="Serve the DRA API; without it, no GPUs.")] = True,
    alpha_dra: Annotated[bool, typer.Option(help="Turn on the alpha DRA features.")] = True,
    scheduler_qps: Annotated[int, typer.Option(min=1, help="The scheduler's rate limit.")] = 500,
    bin_folder: BinFolder = None,
) -> None:
    """Run a real local control plane with simulated GPU nodes, until interrupted."""
    options = Options(
        bin_folder=bin_folder, dra=dra, alpha_dra=alpha_dra, scheduler_qps=scheduler_qps
    )
    gpus = gpus if dra else 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    typer.echo("Starting etcd, kube-apiserver, kube-scheduler and the controller manager", err=True)
    with contextlib.suppress(KeyboardInterrupt), ControlPlane(options) as plane:
        for obj in objects.gpu_nodes(nodes, gpus):
            plane.client.create(obj)
        if crds:
            install_crds(plane.client)
            plane.client.create_namespace(NAMESPACE)
        _print_directions(plane, nodes, gpus)
        while True:
            plane.check()
            time.sleep(0.5)
    typer.echo("The sandbox is stopped and its data removed.", err=True)


def _print_directions(plane: ControlPlane, nodes: int, gpus: int) -> None:
    devices = f", {gpus} GPUs each in DeviceClass {objects.GPU_DRIVER}" if gpus else ""
    typer.echo(f"The sandbox is up: {nodes} nodes{devices}. In another terminal:\n", err=True)
    typer.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    if shutil.which("kubectl", path=plane.bin_folder):
        typer.echo(f'export PATH={shlex.quote(str(plane.bin_folder))}:"$PATH"  # kubectl')
    typer.echo("\nThere, `makeway run` starts the operator.", err=True)
    typer.echo(f"Logs and audit.log are in {plane.folder}. Ctrl-C removes it all.", err=True)
