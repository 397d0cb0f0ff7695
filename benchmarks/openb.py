"""Reads openb, Alibaba's production GPU trace of 2023 (Weng et al., USENIX ATC '23).

The files are those in `data/csv` of github.com/hkust-adsl/kubernetes-scheduler-simulator.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

WHOLE_GPU = 1000


class TraceError(Exception):
    """A file of the trace is missing, or is not in the trace's format."""


@dataclass(frozen=True)
class TraceNode:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


@dataclass(frozen=True)
class TracePod:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    """With a share rounded up to one."""
    gpu_milli: int
    """The thousandths that it takes of each of those."""
    models: tuple[str, ...]
    """The GPU models that it accepts. Empty for any."""
    qos: str
    created: int
    deleted: int
    """Like `created`, in seconds from the start of the trace."""

    @property
    def gpu_demand(self):
        """In thousandths of a GPU."""
        return self.gpus * self.gpu_milli


def read_nodes(folder):
    """The nodes that have GPUs."""

    def node(row):
        sizes = (int(row[column]) for column in ("cpu_milli", "memory_mib", "gpu"))
        return TraceNode(row["sn"], *sizes, row["model"])

    return _read(Path(folder, "openb_node_list_gpu_node.csv"), node)


def read_pods(folder, pod_list="default"):
    def pod(row):
        sizes = (int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
        models = tuple(sorted(set(filter(None, row["gpu_spec"].split("|")))))
        times = int(row["creation_time"]), int(row["deletion_time"])
        return TracePod(row["name"], *sizes, models, row["qos"], *times)

    return _read(Path(folder, f"openb_pod_list_{pod_list}.csv"), pod)


def _read(path, convert):
    try:
        with path.open(newline="", encoding="utf-8") as file:
            rows = [convert(row) for row in csv.DictReader(file, restval="")]
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
    except KeyError as error:
        raise TraceError(f"{path} has no column {error}") from None
    except (ValueError, csv.Error) as error:
        raise TraceError(f"{path} is not an openb file: {error}") from None
    if not rows:
        raise TraceError(f"{path} has no rows")
    return rows
