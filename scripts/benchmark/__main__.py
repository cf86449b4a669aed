"""Every benchmark and study behind docs/results.md. `python scripts/benchmark NAME --help` has each one's options."""

import argparse
import logging
import sys
from importlib import import_module

NAMES = {
    "speed": "training and forecasts, beside chronos-forecasting",
    "steps": "our training step by ranks, optimiser and routing, and start-up times",
    "loader": "batches a second, and a corpus of a billion points",
    "memory": "large tables through forecast, backtest and data prepare",
    "recipe": "the development score of models",
    "scaling": "the rate at several widths, and loss against compute",
    "finetuning": "fine-tuning's defaults, beside zero-shot models and LightGBM",
    "effects": "whether --explain recovers known effects",
    "sums": "sums over series, beside simpler ways",
    "cold_start": "neighbours for new series",
}

if __name__ == "__main__":
    listed = "\n".join(f"  {name:<12}{purpose}" for name, purpose in NAMES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=NAMES, metavar="NAME")
    name = parser.parse_args(sys.argv[1:2]).name
    sys.argv[:2] = [f"benchmark {name}"]
    logging.getLogger("chronoforge").setLevel(logging.ERROR)
    import_module(name).main()
