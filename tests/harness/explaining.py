"""What `makeway explain -o json` would say, asked in process: a tenth of the cost of a command."""

import json
import os

import msgspec

from makeway.cli.explain.command import answer_manifests, answer_targets
from makeway.cli.explain.documents import parse_documents
from makeway.cli.snapshot.source import Source


def explained(where, subject, namespace=None):
    """The answer as a dict. `where` is a world or a kubeconfig. `subject` is one of:

    - a pod or Workload that exists, a pod's name, or "workload/NAME";
    - a manifest that is not created yet (`world.pod_manifest(...)`), or a list of them. With an
      operator running, this is the way to ask before it acts.
    """
    is_path = isinstance(where, str | os.PathLike)
    source = Source(kubeconfig=str(where if is_path else where.cluster.kubeconfig))
    namespace = namespace or (None if is_path else where.namespace)
    if isinstance(subject, str):
        answers = answer_targets(source, [subject], namespace)
    elif isinstance(subject, dict) and "uid" in subject["metadata"]:
        group = subject["apiVersion"].rpartition("/")[0]
        word = f"workload.{group}" if subject["kind"] == "Workload" else "pod"
        meta = subject["metadata"]
        answers = answer_targets(source, [f"{word}/{meta['name']}"], meta["namespace"])
    else:
        manifests = [subject] if isinstance(subject, dict) else subject
        placed = [_in_namespace(manifest, namespace) for manifest in manifests]
        documents = parse_documents(json.dumps(placed).encode(), "the test's manifests")
        answers = answer_manifests(source, documents, None)
    (answer,) = answers
    return json.loads(msgspec.json.encode(answer))


def explained_victims(where, subject, namespace=None):
    """The names of the pods that `makeway explain` says are to go for it."""
    return {victim["name"] for victim in explained(where, subject, namespace)["victims"]}


def _in_namespace(manifest, namespace):
    return {**manifest, "metadata": {"namespace": namespace, **manifest["metadata"]}}
