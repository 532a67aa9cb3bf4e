"""The commands that analyse a prediction: ``summarise``, ``compare`` and ``explain``."""

from typing import Any

import click

import geoliv
from geoliv.cli.options import add_dataset_options

_out_option = click.option(
    "--out", metavar="DIR", help="Output directory; by default a sibling of the run's."
)


@click.command()
@click.argument("run")
@click.option("--by", metavar="POLYGONS", required=True, help="A vector file, such as districts.")
@click.option("--layer", metavar="NAME", help="The layer of POLYGONS, if it has several.")
@click.option("--name", metavar="COLUMN", help="The column of names; by default detected.")
@click.option("--code", metavar="COLUMN", help="The column of codes; by default detected.")
@click.option("--weights", metavar="FILE", help="Counts to weight cells by, such as dwellings.")
@click.option("--weight-column", metavar="COLUMN", help="The column of counts in --weights.")
@click.option(
    "--min-cells",
    metavar="N",
    type=click.IntRange(1),
    help="Polygons with fewer usable cells get null; by default 5, or 1 for a perception map.",
)
@_out_option
def summarise(**options: Any) -> None:
    """Average the map in directory RUN over polygons."""
    zones = geoliv.summarise(**options)
    for target, metadata in _list_targets(zones.attrs):
        is_ok = (zones if target is None else zones[zones["target"] == target])["status"] == "ok"
        click.echo(
            f"{metadata['title']}: {is_ok.sum():,} of {len(is_ok):,} polygons have a value.\n"
            f"{metadata['intervals_note']}"
        )
    if "targets" in zones.attrs:
        click.echo(f"Open {zones.attrs['path']}, or each target's summary.gpkg in QGIS.")
    else:
        click.echo(f"Open {zones.attrs['path']} in QGIS, or summary.xlsx beside it.")


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--zones", metavar="POLYGONS", help="Zones to summarise by; by default the runs'.")
@_out_option
def compare(**options: Any) -> None:
    """Map the change from the run in directory A to that in B."""
    attrs = geoliv.compare(**options).attrs
    for _, metadata in _list_targets(attrs):
        counts = ", ".join(f"{count:,} {status}" for status, count in metadata["cells"].items())
        click.echo(
            f"{metadata['title']}.\nAn overall shift of {metadata['shift']:+.3g} is subtracted, "
            f"and changes of up to {metadata['noise']:.3g} count as noise.\nCells: {counts}"
        )
    click.echo(f"Open {attrs['path']} in QGIS, or report.html beside it.")


def _list_targets(attrs: dict[Any, Any]) -> list[tuple[str | None, dict[str, Any]]]:
    """Return each target's name and metadata. The name is None if there is only one."""
    return list(attrs.get("targets", {None: attrs}).items())


@click.command()
@click.argument("cell")
@add_dataset_options
@click.option("--model", metavar="DIR", help="Explain this saved model's prediction.")
def explain(**options: Any) -> None:
    """Plot the contributions to the prediction of cell id CELL."""
    metadata = geoliv.explain(**options).attrs
    click.echo("\n".join([metadata["title"], *metadata["lines"], f"Wrote {metadata['path']}"]))
