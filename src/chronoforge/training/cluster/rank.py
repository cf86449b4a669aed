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
    with signals.noting(signal.SIGUSR1):
        from chronoforge.config.schema import Config
        from chronoforge.training.cluster.world import World

        world = World.from_environment()
        outcome: bool | Exception
        try:
            outcome = resolve_name(work)(Config.model_validate_json((exchange / "config.json").read_bytes()), world)
        except (InputError, RunError) as error:
            outcome = error
        (exchange / str(world.rank)).write_bytes(pickle.dumps(outcome))
    return isinstance(outcome, Exception)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
