"""The process of one local rank. It reads its config from, and leaves its outcome in, the launcher's folder."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name

from chronoforge import signals
from chronoforge.errors import InputError, RunError


def _die_with_launcher() -> None:
    os.read(0, 1)  # the launcher never writes: this returns when it is gone
    os._exit(1)


def main(exchange: Path, work: str) -> int:
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    outcome: bool | BaseException
    with signals.noting(signal.SIGUSR1):
        try:
            from chronoforge.config.schema import Config
            from chronoforge.training.cluster.world import World

            config = Config.model_validate_json((exchange / "config.json").read_bytes())
            outcome = resolve_name(work)(config, World.from_environment())
        except (InputError, RunError, KeyboardInterrupt) as error:  # before the first step, Ctrl-C has nothing to save
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes on the one that the terminal sent
            outcome = error
        (exchange / os.environ["RANK"]).write_bytes(pickle.dumps(outcome))
    return isinstance(outcome, BaseException)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
