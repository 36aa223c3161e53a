"""Records of runs: MLflow's runs, traces and registry, and DVC's versions of the data."""
