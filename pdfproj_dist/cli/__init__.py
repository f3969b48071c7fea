"""The `pdfproj` command. Each command imports its libraries only when it runs."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from pdfproj_dist import __version__
from pdfproj_dist.cli import cache, classify, jobs, service, sounds, ui
from pdfproj_dist.errors import InputError, RunError

app = App(
    name="pdfproj",
    help="Classify short sounds from a few dozen examples each, by PDF projection.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(jobs.demo, jobs.run, jobs.compare, ui.ui, cache.cache),
    *(classify.predict, classify.evaluate, classify.adapt, sounds.detect, sounds.synth),
    *(service.submit, service.status, service.cancel, service.certificates),
)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 for success, 2 for bad input or usage, and 1 for anything else."""
    logger = logging.getLogger("pdfproj")
    logger.addHandler(_ToStderr())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(arguments, exit_on_error=False)
    except CycloptsError:  # already shown
        return 2
    except InputError as error:
        print(*(f"error: {problem}" for problem in error.problems), sep="\n", file=sys.stderr)
        return 2
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:  # in the install for prediction alone
        print(f"error: this needs {error.name}. Install it all: pip install .", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 1
    finally:
        logger.handlers.clear()
    return 0


def console_script() -> int:
    """`main`, in a process that is about to import a great deal and then exit."""
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main()
        sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # or else its reader, such as `head`, has enough
            print(f"error: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        status = 1
    gc.freeze()  # spares a last collection of every module
    return status


class _ToStderr(logging.Handler):
    """Prints to the current `sys.stderr`, which a progress bar replaces to keep lines above it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
