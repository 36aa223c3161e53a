"""Runs a command in a network namespace that has loopback and nothing else. As a program, this is its first process."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_SET_FLAGS, _UP = 0x8914, 1


def on_loopback(command):
    return ["unshare", "--map-root-user", "--net", sys.executable, "-P", __file__, *map(str, command)]


def run_on_loopback(command, **options):
    finished = subprocess.run(on_loopback(command), capture_output=True, text=True, timeout=900, **options)
    assert finished.returncode == 0, finished.stdout[-5000:] + finished.stderr[-5000:]
    return finished


def attempts_to_leave(counters):
    """By the namespace's /proc/net/snmp and snmp6: packets that had no route, and questions to a name server."""
    rows = [line.split() for line in counters.splitlines()]
    counts = dict(row for row in rows if len(row) == 2)
    for protocol in ("Ip", "Udp"):
        names, values = (row[1:] for row in rows if row[0] == f"{protocol}:")
        counts |= {protocol + name: value for name, value in zip(names, values, strict=True)}
    return {name: counts[name] for name in ("IpOutNoRoutes", "Ip6OutNoRoutes", "UdpNoPorts") if counts[name] != "0"}


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    os.execvp(sys.argv[1], sys.argv[1:])
