"""`makeway demo`: a narrated preemption and a move for GPUs, on a sandbox of its own."""

from rich.console import Console

from makeway.cli.sandbox import BinFolder
from makeway.sandbox.components import Options
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.demo import run_demo


def command(bin_folder: BinFolder = None) -> None:
    """Watch makeway free GPUs by evicting and by moving pods, on a real local control plane."""
    console = Console(highlight=False)
    console.print("Starting a local control plane. Your own clusters are not touched.")
    with ControlPlane(Options(bin_folder=bin_folder)) as plane:
        run_demo(plane, console)
    console.print("\nThe sandbox is removed. `makeway sandbox` gives you one to try things on.")
