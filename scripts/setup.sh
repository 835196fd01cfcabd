# Sourced by run.sh and test.sh: installs Qt's system libraries, and the project into .venv.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

QT_LIBRARIES=(
    libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libglib2.0-0 libdbus-1-3 libfontconfig1
    fonts-dejavu-core libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0
    libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0
    libxcb-xfixes0
)

# Install those of the named Debian packages that are missing. Other systems are left alone.
apt_install() {
    command -v apt-get > /dev/null || return 0
    local as_root=(env)
    ((EUID == 0)) || as_root=(sudo)
    if [[ $(apt-get --simulate --no-upgrade install "$@" 2>&1) =~ $'\n'(Inst|E:)\  ]]; then
        echo "Installing system packages: $*"
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-upgrade --no-install-recommends "$@" > /dev/null
    fi
}

# Install the project into .venv and activate it. Arguments go to `uv pip install --editable`.
venv_install() {
    if [[ ! -x .venv/bin/uv ]]; then
        python3 -c "import ensurepip" 2> /dev/null || apt_install python3-venv
        python3 -m venv .venv
        .venv/bin/python -m pip install --quiet --disable-pip-version-check uv
    fi
    source .venv/bin/activate
    echo "Installing Python packages into .venv"
    uv pip install --quiet --editable "$@"
}
