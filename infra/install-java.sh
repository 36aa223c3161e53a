#!/bin/sh
# Installs Java where that needs no password. Where it cannot, `ratchet` itself gives the command, if a run needs Java.
java -version >/dev/null 2>&1 && exit 0
command -v apt-get >/dev/null || exit 0

if [ "$(id -u)" = 0 ]; then
    as_root="env"
elif sudo -n true 2>/dev/null; then
    as_root="sudo -n env"
else
    exit 0
fi
echo "Installing Java, which ScienceWorld needs."
$as_root apt-get update -qq &&
    $as_root DEBIAN_FRONTEND=noninteractive apt-get install -qq -y default-jre-headless >/dev/null ||
    echo "Java could not be installed." >&2
