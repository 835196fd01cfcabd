#!/usr/bin/env bash
# Set up, then run every check. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# g++, LZ4 and Zstandard build the stand-in for a GPU.
apt_install "${QT_LIBRARIES[@]}" xvfb xauth g++ liblz4-dev libzstd-dev
# CI has no card, but compiles the kernels and checks the calls against these libraries.
[[ $OSTYPE == linux* ]] && extras=qt,${CUDA_EXTRA:-cuda13} || extras=qt
extras+=,s3,cameras,convert,cluster
venv_install ".[$extras]" --group test --group docs
# The tests of IPFS need Kubo, and are skipped without it.
if ! command -v ipfs > /dev/null && command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/kubo" --channel conda-forge kubo
    ln -sf ../kubo/bin/ipfs .venv/bin/ipfs
fi

ruff check
ruff format --check
mypy
lint-imports
npe2 validate napari.yaml
mkdocs build --strict
# Three at once, since many tests wait on a timer or a disk.
if command -v xvfb-run > /dev/null; then
    xvfb-run --auto-servernum --server-args="-screen 0 1600x1000x24" pytest --numprocesses 3 --dist loadfile "$@"
else
    pytest --numprocesses 3 --dist loadfile "$@"
fi
