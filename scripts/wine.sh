#!/bin/bash
# Usage, from the project's root: wine.sh PYTHON-ARGUMENTS...
#
# Runs Windows' Python 3.8 under Wine, in a virtual environment with MXNet's Windows wheel. The first
# run sets all of that up in .venv-windows.
set -euo pipefail

folder=$PWD/.venv-windows
export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe="
export WINEPATH="Z:$folder/python;Z:$folder/python/Library/bin"

# Python under Wine takes neither a terminal nor a file as a stream, so it gets pipes.
# It keeps bytecode of its own, since what Linux's Python 3.8 leaves in the checkout has Linux's paths.
windows() {
    PYTHONPYCACHEPREFIX=Z:$folder/bytecode wine "$@" </dev/null 2>&1 | cat
}

python() {
    windows "$folder/venv/Scripts/python.exe" "$@"
}

create() {
    micromamba create --quiet --yes --override-channels --channel conda-forge "$@" python=3.8 pip
}

# Linux's pip has this machine's settings and certificates. It takes Python's version for a
# requirement's conditions from the Python that runs it, so that is 3.8 too.
download() {
    "$folder/linux/bin/python" -m pip download --quiet --dest "$folder/wheels" \
        --platform win_amd64 --only-binary :all: "$@"
}

add() {
    PIP_CONFIG_FILE=nul python -m pip install --quiet --no-index --find-links "Z:$folder/wheels" "$@"
}

set_up() {
    echo "Setting up $folder, which takes some minutes"
    if [ ! -e "$folder/venv/Scripts/pip.exe" ]; then
        rm -rf "$folder"/{linux,python,venv}
        create --prefix "$folder/linux"
        # With an MXNet in sight, setup.py leaves out the one whose pins cannot be met.
        install -D /dev/null "$folder/linux/lib/python3.8/site-packages/mxnet/__init__.py"
        create --prefix "$folder/python" --platform win-64
        rm -r "$folder/python/lib" # laid out as for Linux, and Wine would take it for Lib
        windows "$folder/python/python.exe" -m venv "Z:$folder/venv"
    fi
    download --no-deps mxnet==1.7.0.post2 gluoncv
    download ".[test,gluoncv]" colorama "graphviz<0.9" pywin32 requests setuptools wheel
    add --editable ".[test,gluoncv]"
    add --no-deps mxnet==1.7.0.post2 gluoncv
    python -m batchload doctor
}

for program in wine micromamba; do
    if ! command -v $program >/dev/null; then
        echo "$program is missing. docs/contributing.md says what make test-windows needs." >&2
        exit 1
    fi
done
stamp=$folder/installed-$(cat "$0" setup.py | cksum | cut -d ' ' -f 1)
if [ ! -e "$stamp" ]; then
    set_up
    touch "$stamp"
fi
python "$@"
