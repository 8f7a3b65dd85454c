#!/usr/bin/env bash
# Set up .venv if need be, then: ./go demo | ./go test [pytest arguments] | ./go lint | ./go containers | ./go setup
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
bin=$root/.venv/bin
torch=torch==2.13.0  # the release that is tested
torch_index=${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}

install() {
    local target=$1 stamp
    stamp=$root/.venv/installed-$( (echo "$root$target"; cat "$root/pyproject.toml") | cksum | cut -d' ' -f1)
    [ -e "$stamp" ] && return
    "${PYTHON:-python3}" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "./go needs Python 3.11 to 3.14; set PYTHON")'
    [ -x "$bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
    echo "Installing into $root/.venv. This takes a few minutes, once." >&2
    # On Linux, torch's default build brings gigabytes of CUDA, which only a machine with NVIDIA's driver can use.
    if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then
        "$bin/pip" install --quiet --no-deps --retries 1 --index-url "$torch_index" "$torch" || {
            echo "Cannot get torch's CPU build from $torch_index. Set TORCH_INDEX_URL to an index that has $torch." >&2
            exit 1
        }
    fi
    "$bin/pip" install --quiet "$torch" --editable "$root$target"
    touch "$stamp"
}

case "${1:-}" in
    setup) install "[dev]" ;;
    demo) install ""; exec "$bin/hmr" "$@" ;;
    test)
        install "[dev]"; shift; cd "$root"; "$bin/python" -m compileall -q hmr*/
        # One worker more than there are cores, since some tests mostly wait.
        workers=$(($(getconf _NPROCESSORS_ONLN) + 1))
        exec "$bin/pytest" -n "$workers" --maxprocesses 4 --dist worksteal "$@" ;;
    lint) install "[dev]"; cd "$root"; "$bin/ruff" check .; "$bin/ruff" format --check .; "$bin/mypy" ;;
    containers) install "[dev]"; shift; cd "$root"; PATH=$bin:$PATH exec tests/containers/run "$@" ;;
    *) echo "usage: ./go demo | test | lint | containers | setup" >&2; exit 2 ;;
esac
