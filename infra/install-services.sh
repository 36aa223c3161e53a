#!/bin/sh
# Installs the programs that start-local.sh and the slow tests need, where they are absent.
# Name some to install only those: postgres seaweedfs compose shellcheck chromium.
# `python` is installed only if named: an optimised interpreter, for CI.
set -eu
infra=$(cd "$(dirname "$0")" && pwd)
. "$infra/lib/programs.sh"

give_up() {
    echo "$1 is missing and could not be installed: $2" >&2
    exit 1
}

# One prefix for each package, so that an interrupted install spoils no other.
from_conda_forge() {
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
        give_up "$1" "that needs micromamba, mamba or conda on the PATH. Install one of them, or $1 itself."
    echo "Installing $1 from conda-forge into .tools/$1."
    rm -rf "${tools:?}/$1"
    "$installer" create --yes --quiet --prefix "$tools/$1" --override-channels --channel conda-forge "$2" >/dev/null || {
        rm -rf "${tools:?}/$1"
        give_up "$1" "$installer failed, as shown above."
    }
}

from_debian() {
    command -v apt-get >/dev/null || give_up "$1" "there is no apt-get. Install it with your package manager."
    if [ "$(id -u)" = 0 ]; then
        as_root="env"
    elif sudo -n true 2>/dev/null; then
        as_root="sudo -n env"
    else
        give_up "$1" "that needs root. Run: sudo apt-get install $1"
    fi
    echo "Installing $1 with apt-get."
    { $as_root apt-get update -qq && $as_root DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$1" >/dev/null; } ||
        give_up "$1" "apt-get failed, as shown above."
}

[ $# -gt 0 ] || set -- postgres seaweedfs compose shellcheck chromium
for wanted; do
    case $wanted in
    # Not Debian's: installing that one also starts a system-wide server.
    postgres) postgres_folder >/dev/null || from_conda_forge postgresql "postgresql>=15" ;;
    seaweedfs) find_program weed seaweedfs >/dev/null || from_conda_forge seaweedfs "seaweedfs>=4.18,<5" ;;
    # Always our own, since a `docker-compose` on the PATH may be version 1, which cannot read the file.
    compose) [ -x "$tools/docker-compose/bin/docker-compose" ] || from_conda_forge docker-compose "docker-compose>=2.24" ;;
    shellcheck) find_program shellcheck shellcheck >/dev/null || from_conda_forge shellcheck shellcheck ;;
    chromium) command -v chromium >/dev/null || from_debian chromium ;;
    python) [ -x "$tools/python/bin/python" ] || from_conda_forge python "python=3.11" ;;
    *)
        echo "Unknown program: $wanted. Choose from postgres, seaweedfs, compose, shellcheck, chromium and python." >&2
        exit 2
        ;;
    esac
done
