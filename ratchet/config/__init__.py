"""The typed configuration, and how params.yaml, profiles and --set make one."""
