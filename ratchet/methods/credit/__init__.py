"""The kinds that correct each turn's advantage."""
