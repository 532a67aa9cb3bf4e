"""The ``geoliv check`` command."""

import json
import sys
from typing import Any

import click

import geoliv
from geoliv.cli.options import add_dataset_options


@click.command()
@add_dataset_options
@click.option("--model", metavar="DIR", help="Validate a run with this saved model.")
@click.option("--online", is_flag=True, help="Confirm each service with a few small requests.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def check(as_json: bool, **options: Any) -> None:
    """Validate the inputs, and estimate a run's time and disk use."""
    findings = geoliv.check(**options)
    if as_json:
        click.echo(json.dumps(findings.attrs | {"findings": findings.to_dict("records")}, indent=2))
    else:
        for topic, level, message in findings.itertuples(index=False):
            click.echo(f"{level if level == 'ok' else level.upper():<8}{topic:<10}{message}")
    sys.exit(0 if findings.attrs["ok"] else 1)
