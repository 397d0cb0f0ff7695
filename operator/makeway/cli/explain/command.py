"""`makeway explain`: the plan for a pod, what blocks it, or who evicted it. It writes nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from makeway.cli import options
from makeway.cli.drawing import show
from makeway.cli.explain.answer import Answer
from makeway.cli.explain.answer_text import draw_answer
from makeway.cli.explain.documents import Document, read_documents
from makeway.cli.explain.explanation import explain_named, explain_submission, is_kind
from makeway.cli.explain.submission import require_pods, submit
from makeway.cli.output import print_data
from makeway.cli.snapshot.source import Source
from makeway.model import keys


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POD | KIND/NAME]",
            show_default=False,
            help="A pod, or a job/, deployment/, statefulset/, workload/ or podgroup/NAME.",
        ),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Manifests that are not applied yet: a file, a folder, or - for standard input.",
        ),
    ] = None,
    snapshot: options.SnapshotFile = None,
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    makeway_namespace: options.MakewayNamespace = keys.NAMESPACE,
) -> None:
    """Show the plan for a pod, owner or gang, what blocks it, or who evicted it. Writes nothing."""
    if bool(targets) == bool(files):
        raise typer.BadParameter("name a pod or workload/NAME, or else give manifests with -f")
    if [*(files or ()), str(snapshot or Path())].count("-") > 1:
        raise typer.BadParameter("standard input can be read only once")
    source = Source(kubeconfig, context, snapshot, makeway_namespace)
    if files:
        documents = [document for file in files for document in read_documents(file)]
        answers = answer_manifests(source, documents, namespace)
    else:
        answers = answer_targets(source, targets or (), namespace)
    if output is not options.Format.TEXT:
        print_data(answers[0] if len(answers) == 1 else {"items": answers}, output)
    else:
        show([part for answer in answers for part in (*draw_answer(answer), Text())][:-1])


def answer_targets(source: Source, targets: Sequence[str], namespace: str | None) -> list[Answer]:
    if len(targets) > 1 and targets[0] and is_kind(targets[0]):
        targets = [f"{targets[0]}/{name}" for name in targets[1:]]  # kubectl's `TYPE NAME`
    view = source.read_at_least(namespace)
    answers = [
        explain_named(view, target, namespace or view.default_namespace) for target in targets
    ]
    return [answer.noting(*view.caveats) for answer in answers]


def answer_manifests(
    source: Source, documents: Sequence[Document], namespace: str | None
) -> list[Answer]:
    require_pods(documents)
    view = source.read(events=False)
    submission = submit(
        documents,
        view.cluster,
        namespace or view.default_namespace,
        now=view.now,
        named=bool(namespace),
    )
    return [answer.noting(*view.caveats) for answer in explain_submission(view, submission)]
