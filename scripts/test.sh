#!/bin/bash
# Set up, then lint, type-check and test. Arguments go to pytest.
set -euo pipefail
extras=dev
. "$(dirname "$0")/setup.sh"
cd "$root"

# Slurm, and the tools that make two hosts of network namespaces.
packages=()
command -v sbatch >/dev/null || packages+=(slurmctld slurmd slurm-client munge)
command -v ip >/dev/null || packages+=(iproute2)
if [ ${#packages[@]} != 0 ] && command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
fi

ruff check .
ruff format --check .
mypy
exec pytest --numprocesses 2 --dist loadgroup "$@"
