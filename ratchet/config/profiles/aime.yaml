# The usual stages, with a column for each AIME year. It needs `ratchet data fetch aime` or `import`.
probes: [aime24, aime25]
