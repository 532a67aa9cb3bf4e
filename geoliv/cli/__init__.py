"""The command-line interface. It parses arguments, calls the Python API and formats results."""
