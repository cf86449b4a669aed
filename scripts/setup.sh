# shellcheck shell=bash
# Creates .venv with the project and its `extras`. The other scripts source this, which also activates it.
[ "${BASH_SOURCE[0]}" != "$0" ] || set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
torch=torch==2.13.0
wanted="$(cksum <"$root/pyproject.toml") ${extras:-}"

[ -x "$root/.venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
# shellcheck source=/dev/null
. "$root/.venv/bin/activate"

# TORCH_BUILD, such as cu130, cu126 or cpu, chooses torch's build, and replaces any other.
if [ -n "${TORCH_BUILD:-}" ]; then
    pip install --quiet "$torch+$TORCH_BUILD" --index-url "https://download.pytorch.org/whl/$TORCH_BUILD"
fi

# A login node has no GPU itself, but its cluster may.
has_gpus() {
    nvidia-smi -L >/dev/null 2>&1 || [[ $(timeout 10 sinfo --noheader --format=%G 2>/dev/null) == *gpu* ]]
}

if ! grep -qsxF "$wanted" "$root/.venv/installed"; then
    if ! python -c 'import importlib.metadata as m; m.version("torch")' 2>/dev/null; then
        echo "Installing torch" >&2
        # On Linux, PyPI's torch brings gigabytes of CUDA, so without a GPU a CPU build is tried first.
        if [ "$(uname)" != Linux ] || has_gpus || ! {
            pip install --quiet "$torch+cpu" 2>/dev/null ||
                pip install --quiet --retries 1 "$torch+cpu" --index-url https://download.pytorch.org/whl/cpu
        }; then
            pip install --quiet "$torch"
        fi
    fi
    echo "Installing chronoforge" >&2
    # uv resolves these dependencies in seconds, where pip can backtrack for many minutes.
    pip install --quiet uv 2>&1 | { grep -v '^WARNING' >&2 || true; }
    index=$(pip config get global.index-url 2>/dev/null || true)
    index=${PIP_INDEX_URL:-$index}
    uv pip install --quiet --compile-bytecode ${index:+--default-index "$index"} --editable "$root${extras:+[$extras]}"
    echo "$wanted" >>"$root/.venv/installed"
fi
