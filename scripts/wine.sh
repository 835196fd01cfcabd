#!/usr/bin/env bash
# Run the writer's tests with a Windows Python under Wine. Arguments replace the tests to run.
# This checks the Windows code paths, and not NTFS. It needs micromamba.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

folder=${WINE_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/napari-chucky/wine}
python=$folder/python
export WINEPREFIX=$folder/prefix WINEDEBUG=-all
export WINEDLLOVERRIDES='ucrtbase=n,b;msvcp140=n,b;vcruntime140=n,b;mscoree=;mshtml='

if [[ ! -e $folder/ready ]]; then
    apt_install wine wine64 binutils-mingw-w64-x86-64
    command -v uv > /dev/null || venv_install
    # Python 3.12 crashes Wine 8.
    micromamba create --quiet --yes --prefix "$python" --platform win-64 -c conda-forge python=3.11
    uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$python/Lib/site-packages" --requirements pyproject.toml \
        hypothesis ome-zarr-models pytest pytest-timeout tensorstore yaozarrs
    wine winecfg -v win10
    # Wheels built with Rust need this DLL, which Wine 8 lacks.
    random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [[ ! -e $random ]]; then
        echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" > "$folder/random.def"
        x86_64-w64-mingw32-ld --shared --entry 0 "$folder/random.def" --output "$random"
    fi
    # Wine can lose a wake-up of asyncio's default loop, which hangs zarr-python.
    echo "import asyncio; asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())" \
        > "$python/Lib/site-packages/sitecustomize.py"
    touch "$folder/ready"
fi

(($#)) || set -- tests/writer tests/durability -k 'not gpu' --timeout 900
export WINEPATH PYTHONPATH NUMBA_CACHE_DIR
WINEPATH=$(winepath -w "$python/Library/bin")
PYTHONPATH=$(winepath -w src)
NUMBA_CACHE_DIR=$(winepath -w "$folder/numba")
# Wine's console needs pipes. The plugins that napari brings need Qt.
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 wine "$python/python.exe" -m pytest \
    -p pytest_timeout -p no:cacheprovider "$@" < /dev/null 2>&1 | cat
