"""The `makeway` command: one module for each verb, imported only when it is asked for."""

import contextlib
import difflib
import importlib
import io
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import typer

from makeway.cli.output import printable
from makeway.model.errors import MakewayError

VERBS = {
    "explain": "Show the plan for a pod, what blocks it, or who evicted it",
    "status": "Show nodes, devices, holders, waiters, holds and drains",
    "report": "Add up who gained and who lost, and what a dry run would cost",
    "snapshot": "Save the planner's input, to explain offline",
    "pause": "Stop all evictions at once",
    "resume": "Carry on after a pause",
    "doctor": "Check an install",
    "cleanup": "Undo every hold, gate, notice, move and webhook",
    "run": "Run the operator",
    "sandbox": "Run a real local control plane with simulated GPU nodes",
    "demo": "Watch a preemption and a move, on a sandbox",
}
_SHARED_FLAGS = {
    "--kubeconfig": "FILE  The kubeconfig. Default: $KUBECONFIG, or ~/.kube/config",
    "--context": "NAME  The kubeconfig context to use",
    "-n, --namespace": "NAME  The pod's namespace, or the one that makeway runs in",
    "-o, --output": "FORMAT  text, json or yaml",
}
_TAKE_A_VALUE = {
    *", ".join(_SHARED_FLAGS).split(", "),
    *("-f", "--filename", "--makeway-namespace", "--since", "--snapshot"),
}
_USAGE_ERROR = 2


def application(verb: str) -> typer.Typer:
    """The command line of one verb."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    module = importlib.import_module(f"makeway.cli.{verb}")
    if hasattr(module, "__path__"):  # a verb with a folder of its own
        module = importlib.import_module(f"{module.__name__}.command")
    app.command(verb)(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    program = "kubectl makeway" if Path(sys.argv[0]).stem == "kubectl-makeway" else "makeway"
    verb, rest = _split(list(_words(sys.argv[1:] if arguments is None else arguments)))
    if verb == "help":
        verb, rest = (rest[0], ["--help"]) if rest else ("", [])
    if verb == "version" or (not verb and "--version" in rest):
        print(f"makeway {version('makeway')}")
    elif not verb:
        print(_usage(program))
        sys.exit(0 if {"-h", "--help"}.issuperset(rest) else _USAGE_ERROR)
    elif verb not in VERBS:
        guesses = difflib.get_close_matches(verb, VERBS, n=1)
        hint = f"did you mean `{guesses[0]}`?" if guesses else f"see `{program} --help`"
        _fail(f"there is no command `{verb}`; {hint}", _USAGE_ERROR)
    else:
        _run(verb, rest, f"{program} {verb}")


def _run(verb: str, arguments: list[str], name: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # None if the shell has closed it
    try:
        status = application(verb)(arguments, prog_name=name, standalone_mode=False)
        print(end="", flush=True)
        if status:
            sys.exit(status)
    except MakewayError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')}; see `{name} --help`", _USAGE_ERROR)
    except OSError as error:  # as when the output goes to a full disk
        with contextlib.suppress(OSError):
            sys.stdout.close()  # or Python would try to write the rest at exit
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(str(error), 1)
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # they keep all that was built alive
        _fail("this needs more memory than the process may use", 1)


def _words(arguments: Sequence[str]) -> Iterator[str]:
    """kubectl reads `-o=json` as `-o json`. Click would take the `=` for part of the value."""
    for word in arguments:
        yield from word.split("=", 1) if re.match("-[fno]=", word) else (word,)


def _split(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The verb, and all else. As with kubectl, flags may stand on either side of it."""
    position = 0
    while position < len(arguments):
        word = arguments[position]
        if not word.startswith("-"):
            return word, [*arguments[:position], *arguments[position + 1 :]]
        position += 2 if word in _TAKE_A_VALUE else 1
    return "", list(arguments)


def _usage(program: str) -> str:
    flags = [(flag, *words.split("  ")) for flag, words in _SHARED_FLAGS.items()]
    return "\n".join(
        [
            "makeway makes room in a full Kubernetes cluster for the work that matters most.",
            f"\nUsage: {program} COMMAND [FLAGS]\n\nCommands:",
            *(f"  {verb:<10}{summary}" for verb, summary in VERBS.items()),
            "\nFlags, before or after the command:",
            *(f"  {f'{flag} {value}':<22}{words}" for flag, value, words in flags),
            f"  {'--version':<22}Print the version",
            f"\n`{program} COMMAND --help` lists a command's own flags.",
        ]
    )


def _fail(message: str, status: int) -> None:
    print(printable(f"error: {message}"), file=sys.stderr)
    sys.exit(status)
