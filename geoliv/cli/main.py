"""The ``geoliv`` entry point and the dataset commands."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import geoliv
from geoliv.cli import analysis, caching, checking, formatting, perception, survey
from geoliv.cli.logs import configure_logging
from geoliv.cli.options import CommandCallback, add_dataset_options, calibrate_option


class _RootGroup(click.Group):
    """Reports a `GeolivError` without a traceback, and lists commands in definition order."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except geoliv.GeolivError as error:
            raise click.ClickException(str(error)) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(geoliv.__version__)
def main() -> None:
    """Map liveability for each 100 m cell of a city."""
    # NumPy and SciPy each bundle OpenBLAS. Its idle threads busy-wait and slow the other copy.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    configure_logging()


def register_dataset_command(callback: CommandCallback) -> click.Command:
    """Register ``callback`` as a command that takes a dataset and the shared options."""
    return main.command()(add_dataset_options(callback))


@main.command()
@click.argument("directory", metavar="DIR")
def init(directory: str) -> None:
    """Create a project with a catalog and a synthetic sample town."""
    catalog = geoliv.init(directory)
    click.echo(f"The catalog is {catalog}. In its directory, run: geoliv predict-grid")


@register_dataset_command
@click.option("--model", metavar="DIR", help="Predict with this saved model; skip training.")
@calibrate_option
def predict_grid(**options: Any) -> None:
    """Train, evaluate and write the map."""
    from geoliv.execution.run_manifest import FileDependencies, run_if_stale

    # These three defer their imports, so that an unchanged rerun loads neither NumPy nor GDAL.
    def run_prediction(**options: Any) -> Any:
        return geoliv.predict_grid(geometry=False, **options)

    def list_inputs(options: Mapping[str, Any]) -> FileDependencies | None:
        from geoliv.workflow.dependencies import list_input_files

        return list_input_files(options)

    def list_outputs(directory: Path) -> list[str]:
        from geoliv.workflow.dependencies import list_output_files

        return list_output_files(directory)

    metrics = run_if_stale(run_prediction, options, list_inputs, list_outputs)
    click.echo(formatting.format_metrics(metrics))


main.add_command(checking.check)


@register_dataset_command
def fetch(**options: Any) -> None:
    """Download the inputs that come from services."""
    click.echo(formatting.format_downloads(geoliv.fetch(**options).attrs))


@register_dataset_command
def join(**options: Any) -> None:
    """Join the observed scores to the grid."""
    click.echo(formatting.format_scores(geoliv.join(**options)))


@register_dataset_command
def mosaic(**options: Any) -> None:
    """Describe the imagery on the grid; with --out, write it."""
    click.echo(formatting.format_array(geoliv.mosaic(**options)))


@register_dataset_command
def encode(**options: Any) -> None:
    """Encode every cell; with --out, write the cube as Zarr."""
    click.echo(formatting.format_array(geoliv.encode(**options)))


@register_dataset_command
def cut(**options: Any) -> None:
    """Write the 500 px patch of each scored cell."""
    click.echo(formatting.format_patches(geoliv.cut(**options)))


@register_dataset_command
def photos(**options: Any) -> None:
    """Validate and filter the photos, and join them to the patches."""
    click.echo(formatting.format_photos(geoliv.photos(**options).attrs))


@register_dataset_command
def split(**options: Any) -> None:
    """Write the buffered spatial folds."""
    click.echo(formatting.format_folds(geoliv.split(**options)))


@register_dataset_command
def train(**options: Any) -> None:
    """Evaluate and save a model, without mapping."""
    click.echo(formatting.format_metrics(geoliv.train(**options).attrs))


@register_dataset_command
@click.option("--model", metavar="DIR", help="Test this saved model on the dataset's scores.")
@calibrate_option
def evaluate(**options: Any) -> None:
    """Measure accuracy on held-out folds."""
    click.echo(formatting.format_metrics(geoliv.evaluate(**options).attrs))


@register_dataset_command
@click.option("--photos", metavar="PATH", multiple=True, help="A photo source to evaluate.")
@click.option(
    "--filter", "filters", metavar="NAME", multiple=True, help="A filter to evaluate, or none."
)
@click.option(
    "--ground-encoder",
    "ground_encoders",
    metavar="NAME",
    multiple=True,
    help="A photo encoder to evaluate.",
)
def ablate(**options: Any) -> None:
    """Measure the accuracy that each feature source adds.

    Repeat --photos, --filter or --ground-encoder to evaluate several values.
    """
    click.echo(formatting.format_ablation(geoliv.ablate(**options).attrs))


main.add_command(analysis.summarise)
main.add_command(analysis.compare)
main.add_command(analysis.explain)
main.add_command(perception.perception)
main.add_command(survey.survey)
main.add_command(caching.cache)
