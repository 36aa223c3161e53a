"""Exits with a message unless the environment variables named on the command line hold distinct free ports."""

import os
import socket
import sys
from contextlib import ExitStack

with ExitStack() as held:
    for name in sys.argv[1:]:
        port = os.environ[name]
        if not (port.isdecimal() and 0 < int(port) < 65536):
            sys.exit(f"{name} must be a port from 1 to 65535, not {port!r}.")
        try:
            held.enter_context(socket.create_server(("127.0.0.1", int(port))))
        except OSError as error:
            sys.exit(f"Port {port} cannot be used ({os.strerror(error.errno)}). Set {name} to another.")
