"""The store of results, reading and writing files, and the versions of the stored formats."""
