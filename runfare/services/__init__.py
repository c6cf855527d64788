"""The use cases, shared by the command line, the daemon and the Python API."""
