"""The `tensorhuber` command: arguments, messages and exit codes."""

import io
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from tensorhuber.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or 1 for bad input and 130 after an interrupt."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack the characters of a path or a label.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(argv)
    options.line = shlex.join(["tensorhuber", *(sys.argv[1:] if argv is None else argv)])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"tensorhuber: warning: {message}", file=sys.stderr
            )
            # Imported only now, so that --help need not wait for NumPy.
            import_module(f"{__name__}.{options.command}").run(options)
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"tensorhuber: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tensorhuber: interrupted", file=sys.stderr)
        return 130
    return 0


def program() -> None:
    """The entry point. A request to end counts as an interrupt, so that scratch files are removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
