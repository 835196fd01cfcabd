#!/usr/bin/env bash
# Set up, then open napari with the dock. With no screen, make a short demo recording instead.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

if [[ $OSTYPE == linux* && -z ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]]; then
    venv_install ".[qt,convert]"
    output=demo-$(date +%Y%m%d-%H%M%S).ome.zarr
    echo "There is no screen, so this records the demo camera to $output"
    napari-chucky record demo "$output" --frames 100
    napari-chucky info "$output"
else
    apt_install "${QT_LIBRARIES[@]}"
    venv_install ".[qt,convert]"
    napari-chucky
fi
