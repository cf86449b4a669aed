"""The command line: arguments in, one call out. Heavy imports wait until a command runs."""

import gc
import os
import signal
import sys
from collections.abc import Sequence

from chronoforge.cli.arguments import parse
from chronoforge.errors import InputError, Interrupted, RunError


def console() -> int:
    """As a process of its own. Looking for cycles among torch's objects would take a quarter of a short command."""
    gc.set_threshold(500_000)
    status = main()
    gc.freeze()  # or they are searched again at the exit
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        arguments.pop("run")(**arguments)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
