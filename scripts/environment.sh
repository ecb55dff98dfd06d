#!/bin/sh
# Usage, from the project's root: environment.sh FOLDER "PYTHON VERSIONS" PIP-ARGUMENTS...
#
# Makes a virtual environment with the first of the Python versions that this machine has (or with
# $PYTHON), and installs into it. Does nothing if the same install has already succeeded.
set -eu

folder=$1
versions=$2
shift 2

has_version() {
    "$1" -c 'import ensurepip, sys; sys.exit("%d.%d" % sys.version_info[:2] not in sys.argv[1].split())' \
        "$2" 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        has_version "$PYTHON" "$versions" && echo "$PYTHON" && return
        echo "PYTHON=$PYTHON is not a Python with the venv module and one of the versions $versions." >&2
        return 1
    fi
    for version in $versions; do
        # Distributions optimise their builds, which run the tests faster than pyenv's do. The other
        # environments follow PATH, since they need C headers or have to give comparable timings.
        [ "$folder" = .venv ] && has_version "/usr/bin/python$version" "$version" &&
            echo "/usr/bin/python$version" && return
        for python in "python$version" python3 python \
            "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python \
            "$(uv python find "$version" 2>/dev/null)"; do
            has_version "$python" "$version" && echo "$python" && return
        done
    done
    echo "Found no Python with the venv module and one of the versions $versions." >&2
    echo "Install one, for example with 'pyenv install ${versions%% *}' or 'uv python install ${versions%% *}'." >&2
    echo "Debian and Ubuntu keep the venv module in the package python3-venv." >&2
    return 1
}

stamp="$folder/installed-$(echo "$*" | cat - setup.py | cksum | cut -d ' ' -f 1)"
if [ -e "$stamp" ] && [ -x "$folder/bin/python" ]; then
    exit 0
fi

if ! "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    echo "Creating $folder with $python"
    "$python" -m venv --clear "$folder"
fi
echo "Installing into $folder: $*"
"$folder/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "$@"

# The doctor names what pip cannot install, such as libgomp and libquadmath.
if [ "$1" != --no-deps ] && ! report=$("$folder/bin/python" -m batchload doctor); then
    echo "$report" >&2
    exit 1
fi
touch "$stamp"
