"""The arguments and options that the dataset commands share."""

from collections.abc import Callable

import click

type CommandCallback = Callable[..., None]

cache_option = click.option(
    "--cache", metavar="DIR", help="Cache directory; by default the user's."
)

calibrate_option = click.option(
    "--calibrate", is_flag=True, help="Correct the saved model with the dataset's scores."
)

_DATASET_OPTIONS = (
    click.argument("dataset", required=False),
    click.option(
        "--catalog", metavar="FILE", default="data_catalog.yaml", show_default=True, help="Catalog."
    ),
    click.option("--out", metavar="DIR", help="Output directory; by default under outputs/."),
    click.option("--area", metavar="MUNICIPALITY", help="A Dutch municipality to fetch and map."),
    click.option("--year", metavar="YEAR", type=int, help="Map this year's imagery from PDOK."),
    click.option("--downloads", metavar="DIR", help="Download directory; by default downloads/."),
    click.option("--column", metavar="NAME", help="Use only this one of several targets."),
    click.option(
        "--recipe",
        type=click.Choice(["default", "paper"], case_sensitive=False),
        help="The default ensemble, or the housing paper's network.",
    ),
    click.option(
        "--encoder", metavar="NAME", help="Imagery encoder: accurate, a timm model or a file."
    ),
    click.option("--fine-tune", is_flag=True, help="Fine-tune the imagery encoder on the scores."),
    click.option(
        "--epochs", metavar="N", type=click.IntRange(1), help="By default 25 (paper) or 3."
    ),
    click.option(
        "--batch-size", metavar="N", type=click.IntRange(2), help="Paper recipe; by default 16."
    ),
    click.option(
        "--workers", metavar="N", type=click.IntRange(1, 1024), help="By default one per core."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run the blocks on this Dask cluster."),
    click.option(
        "--device",
        type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
        default="auto",
        help="The device for training and encoding.",
    ),
    cache_option,
)


def add_dataset_options(callback: CommandCallback) -> CommandCallback:
    """Decorate ``callback`` with the argument ``DATASET`` and the shared options."""
    for decorator in reversed(_DATASET_OPTIONS):
        callback = decorator(callback)
    return callback
