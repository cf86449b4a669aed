"""The part of `chronoforge check` that a bare machine can run, with torch, einops, numpy, PyYAML and the checkout.

python scripts/check_gpu.py [--device cuda] [--size small] [--tokens 32768]

Where chronoforge and chronos-forecasting are installed, it goes on to `scripts/benchmark`, until 9 minutes are up.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import torch
import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from chronoforge.config.architecture import Architecture  # noqa: E402
from chronoforge.errors import InputError  # noqa: E402
from chronoforge.model.acceleration import has_varlen, verified  # noqa: E402
from chronoforge.model.block import Execution  # noqa: E402
from chronoforge.model.gpus import require_working_gpu  # noqa: E402
from chronoforge.model.hardware import DTYPES, choose_precision  # noqa: E402
from chronoforge.training.check import kernels  # noqa: E402
from chronoforge.training.check.report import Finding, Report  # noqa: E402

SECONDS = 540
PEER_ROWS = ["train/mix/*", "train/univariate/*", "train/groups-of-8/*", "forecast/1000/python/*"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--size", default="small")
    parser.add_argument("--tokens", type=int, default=32_768)
    arguments, deadline = parser.parse_args(), time.monotonic() + SECONDS
    device, on_gpu = arguments.device, arguments.device.type == "cuda"
    if on_gpu:
        try:
            require_working_gpu(device, "This needs a GPU, or --device cpu")
        except InputError as error:
            raise SystemExit(str(error)) from None
    architecture = Architecture(**yaml.safe_load((ROOT / f"configs/model/{arguments.size}.yaml").read_text()))
    report = Report(strict=True)
    report.add(kernels.build(), Finding("ok", "devices", kernels.device_name(device)))
    report.add(kernels.parity(architecture, device))

    dtype = DTYPES[choose_precision("auto", device)]
    varlen = has_varlen(device, dtype)
    paths = {"plain": Execution(dtype), "varlen": Execution(dtype, varlen=varlen)}
    paths["compiled"] = Execution(dtype, varlen=varlen, compiler="inductor" if on_gpu else "aot_eager")
    for name, wanted in paths.items():
        found = verified(wanted, architecture, device, training=True)
        print(f"The {name} path:")
        report.add(*kernels.fast_paths(wanted, found))
        for muon in (False, True):
            report.add(kernels.steady_steps(architecture, found, device, arguments.tokens, muon))

    faults = [finding.topic for finding in report.failures]
    if on_gpu and all(map(find_spec, ("chronos", "pydantic", "datasets"))):
        command, environment = [sys.executable, ROOT / "scripts/benchmark", *PEER_ROWS], {"PYTHONPATH": sys.path[0]}
        with subprocess.Popen(command, env=environment | os.environ, start_new_session=True) as benchmark:
            with suppress(subprocess.TimeoutExpired):
                faults += ["the benchmark"] * bool(benchmark.wait(deadline - time.monotonic()))
            if benchmark.poll() is None:
                os.killpg(benchmark.pid, signal.SIGKILL)
    else:
        print("Not timed beside chronos-forecasting, which takes a GPU and both packages' dependencies.")
    if faults:
        raise SystemExit(f"Failed: {', '.join(faults)}")


if __name__ == "__main__":
    main()
