"""The shared store, through which workers with no common disk exchange results and checkpoints."""
