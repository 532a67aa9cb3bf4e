"""``python -m geoliv``."""

from geoliv.cli.main import main

main(prog_name="geoliv")
