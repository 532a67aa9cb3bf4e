"""The ``geoliv perception`` commands."""

from collections.abc import Callable
from typing import Any

import click

from geoliv import perception as api

Command = Callable[..., None]


def _combine_decorators(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


_input_options = _combine_decorators(
    click.option(
        "--photos", metavar="TABLE", help="The photos: a table, vector file or directory."
    ),
    click.option("--crs", metavar="CRS", help="The CRS of that table's columns x and y."),
    click.option("--question", metavar="TEXT", help="The question to select, or its name."),
    click.option("--keep-flagged", is_flag=True, help="Include votes that the survey flagged."),
    click.option(
        "--skip-invalid", is_flag=True, help="Exclude unknown ids, self-pairs and unknown codes."
    ),
    click.option(
        "--recipe",
        type=click.Choice(["default", "paper"], case_sensitive=False),
        help="The method. A saved model keeps its own.",
    ),
)
_encoding_options = _combine_decorators(
    click.option(
        "--min-descriptors",
        metavar="N",
        type=click.IntRange(0),
        help="Exclude photos with fewer SIFT descriptors; 420 in the paper recipe.",
    ),
    click.option(
        "--workers",
        metavar="N",
        type=click.IntRange(1, 1024),
        help="Thread count; by default one per core.",
    ),
    click.option("--device", type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False)),
    click.option("--cache", metavar="DIR", help="Cache directory; by default the user's."),
)
_training_options = _combine_decorators(
    click.argument("source", metavar="VOTES"),
    _input_options,
    click.option("--rating", metavar="COLUMN", help="The column of ratings, if VOTES has ratings."),
    click.option(
        "--simulate-votes",
        metavar="N",
        type=click.IntRange(1, 1000),
        help="Train on N simulated votes per photo, drawn from the ratings.",
    ),
    click.option("--encoder", metavar="NAME", help="A timm model, NAME@WEIGHTS, or an ONNX file."),
    click.option(
        "--fine-tune", metavar="EPOCHS", type=click.IntRange(0), help="Also train the encoder."
    ),
    _encoding_options,
)
_scoring_options = _combine_decorators(
    click.option("--model", metavar="DIR", help="A model from `geoliv perception train`."),
    click.option("--votes", metavar="VOTES", help="Real votes, for the photos that have them."),
    _input_options,
    _encoding_options,
)


@click.group()
def perception() -> None:
    """Score and map perception from pairwise votes or ratings."""


@perception.command()
@click.argument("votes")
@_input_options
@click.option("--out", metavar="FILE", required=True, help="The CSV file to write.")
def rank(**options: Any) -> None:
    """Score photos from votes alone, with standard errors."""
    table = api.rank(**options)
    voted_count, group_count = (table["n_votes"] > 0).sum(), table["group"].max()
    click.echo(
        f"Ranked {voted_count:,} of {len(table):,} photos by {table.attrs['n_votes']:,} votes."
    )
    if group_count > 1:
        click.echo(f"They form {group_count:,} groups that no vote connects: see the column group.")
    if len(prior_stds := table.attrs.get("spreads", {})) > 1:
        summary = ", ".join(f"{name} {std:.2f}" for name, std in prior_stds.items())
        click.echo(f"Standard deviation of each effect, in log-odds: {summary}.")
    click.echo(f"Wrote {options['out']}")


@perception.command()
@_training_options
@click.option("--out", metavar="MODEL", required=True, help="The model directory to write.")
def train(**options: Any) -> None:
    """Train a model that scores photos from their pixels."""
    card = api.train(**options).attrs
    examples = f"{card['n_examples']:,} {card['learned_from']}"
    click.echo(f"Trained on {examples} on {card['n_photos']:,} photos.")
    if test := card["test"]:
        click.echo(f"Accuracy on the held-out {card['learned_from']}: {test['accuracy']:.1%}.")
        for code, (left_count, right_count) in enumerate(test["confusion"], 1):
            click.echo(f"  code {code}: {left_count:,} predicted as 1, {right_count:,} as 2")
    if card["intervals"] is None:
        click.echo("Too few photos were held out to calibrate intervals, so scores will have none.")
    elif (coverage := card["calibration"]["coverage"]) is not None:
        click.echo(f"Its 90% intervals covered {coverage:.0%} of the held-out photos.")
    click.echo(f"Wrote {options['out']}. `geoliv perception evaluate` measures its accuracy.")


@perception.command()
@_training_options
@click.option("--test", metavar="VOTES", help="Test on these votes, instead of on folds.")
@click.option("--folds", metavar="COLUMN", help="The column that assigns photos to folds.")
@click.option("--out", metavar="DIR", help="The directory for metrics.json.")
def evaluate(**options: Any) -> None:
    """Measure accuracy on held-out votes, photos and places."""
    metrics = api.evaluate(**options).attrs
    if votes_per_photo := metrics["simulated_votes_per_photo"]:
        click.echo(f"Trained on {votes_per_photo} simulated votes per photo, tested on ratings.")
    metric_name = "Kendall's tau" if options["rating"] else "Non-tied votes predicted"
    click.echo(f"{metric_name}\n{'Held out':<12}{'model':>9}{'no pixels':>11}{'n':>11}")
    for name, result in metrics["held_out"].items():
        if result is None:
            click.echo(f"{name:<12}  too few, or too few with positions far enough apart")
            continue
        model, baseline = _format_metric(result["model"]), _format_metric(result["baseline"])
        click.echo(f"{name:<12}{model:>9}{baseline:>11}{result['baseline']['n']:>11,}")


@perception.command()
@_scoring_options
@click.option("--out", metavar="DIR", required=True, help="A directory, or a .csv file.")
def score(**options: Any) -> None:
    """Score each photo."""
    photos = api.score(**options)
    click.echo(
        f"Scored {photos['score'].count():,} of {len(photos):,} photos. {_format_basis(photos)}"
    )
    click.echo(f"Wrote {options['out']}")


@perception.command("map")
@_scoring_options
@click.option(
    "--ramp",
    type=click.Choice(["red-green", "colour-blind"]),
    default="red-green",
    show_default=True,
    help="The colour ramp of every output.",
)
@click.option(
    "--zones", metavar="POLYGONS", help="A vector file to summarise and label the map by."
)
@click.option("--out", metavar="DIR", required=True, help="The output directory.")
def map_scores(**options: Any) -> None:
    """Map the photos' scores, and their mean for each 100 m cell."""
    cells = api.map_scores(**options)
    click.echo(f"Mapped {len(cells):,} cells. {_format_basis(cells)}\nWrote {options['out']}")


def _format_metric(result: dict[str, Any] | None) -> str:
    for name, format_spec in (("accuracy", ".1%"), ("kendall_tau", ".3f")):
        if result and result.get(name) is not None:
            return format(result[name], format_spec)
    return "-"


def _format_basis(table: Any) -> str:
    counts = ", ".join(f"{name} {n:,}" for name, n in table["basis"].value_counts().items())
    lines = [f"Basis: {counts}.", table.attrs["scale"]]
    if unfamiliar_count := (table["status"] == "unfamiliar").sum():
        lines.append(f"{unfamiliar_count:,} are unlike the training photos: status unfamiliar.")
    return "\n".join(lines)
