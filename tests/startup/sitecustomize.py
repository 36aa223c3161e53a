"""Runs first in each Python that a test starts: the servers, DVC, Ray's workers and DeepSpeed's ranks among them."""

import gc

# As in the command itself, the collector should not keep searching the libraries' modules for garbage.
gc.set_threshold(100_000)
