"""The ``geoliv cache`` commands."""

from typing import TYPE_CHECKING

import click

import geoliv
from geoliv.cli.options import cache_option

if TYPE_CHECKING:
    import pandas as pd


@click.group()
def cache() -> None:
    """List or clear the cache."""


@cache.command("list")
@cache_option
def list_stages(cache: str | None) -> None:
    """Show the size and file count of each stage."""
    usage = geoliv.list_cache(cache=cache)
    click.echo(f"{usage.attrs['path']} contains {_format_usage(usage)}.")
    for stage in usage.index:
        click.echo(f"  {stage:<12} {_format_usage(usage.loc[[stage]])}")


@cache.command("clear")
@click.argument("stages", metavar="[STAGE]...", nargs=-1)
@cache_option
def clear_stages(stages: tuple[str, ...], cache: str | None) -> None:
    """Delete the entries of each STAGE, or of all stages.

    Files that geoliv did not write are never deleted.
    """
    deleted = geoliv.clear_cache(*stages, cache=cache)
    click.echo(f"Deleted {_format_usage(deleted)} from {deleted.attrs['path']}.")


def _format_usage(usage: pd.DataFrame) -> str:
    return f"{usage['bytes'].sum() / 1e6:,.1f} MB in {usage['files'].sum():,} file(s)"
