#!/bin/bash
# Set up, then lint, type-check and test. Arguments go to pytest.
set -euo pipefail
extras=dev
. "$(dirname "$0")/setup.sh"
cd "$root"

if ! command -v sbatch >/dev/null && command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends slurmctld slurmd slurm-client munge
fi

ruff check .
ruff format --check .
mypy
exec pytest --numprocesses 2 --dist loadgroup "$@"
