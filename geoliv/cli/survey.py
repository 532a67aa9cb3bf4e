"""The ``geoliv survey`` commands."""

from typing import Any

import click

_photos_option = click.option(
    "--photos", metavar="TABLE", required=True, help="A table or a directory of photos."
)
_db_option = click.option(
    "--db", metavar="FILE", required=True, help="The survey's SQLite database."
)
_crs_option = click.option("--crs", metavar="CRS", help="The CRS of a table's columns x and y.")
_sample_option = click.option(
    "--sample", metavar="N", type=int, help="Use a spatially even sample of N photos."
)


@click.group()
def survey() -> None:
    """Collect votes on a web page."""


@survey.command("serve")
@_photos_option
@_db_option
@click.option(
    "--port", metavar="N", type=int, default=8000, show_default=True, help="0 selects a free port."
)
@click.option(
    "--host", metavar="ADDRESS", default="127.0.0.1", help="The default is loopback only."
)
@click.option("--settings", metavar="FILE", help="Questions, consent text and limits, as YAML.")
@_crs_option
@_sample_option
@click.option("--informative", is_flag=True, help="Prefer pairs with similar scores.")
@click.option("--reword", is_flag=True, help="Keep the votes of questions whose wording changed.")
def run_serve(**options: Any) -> None:
    """Serve the voting page and the organiser's page."""
    from geoliv import serve_survey

    serve_survey(**options)


@survey.command("add")
@_photos_option
@_db_option
@_crs_option
@_sample_option
def run_add(**options: Any) -> None:
    """Add new photos to a survey, also while it runs."""
    from geoliv import add_survey_photos

    photo_count = add_survey_photos(**options)["reason"].isna().sum()
    click.echo(f"The survey has {photo_count:,} photos from {options['photos']}.")


@survey.command("export")
@_db_option
@click.option("--out", metavar="FILE", default="votes.csv", show_default=True, help="CSV file.")
def run_export(db: str, out: str) -> None:
    """Write the votes for `geoliv perception`, also while the survey runs."""
    from geoliv import export_survey

    votes = export_survey(db, out)
    click.echo(f"Wrote {out}\nVotes: {len(votes):,}\nVoters: {votes['voter'].nunique():,}")
    for flag, count in votes["flag"][votes["flag"] != ""].value_counts().items():
        click.echo(f"Flagged {flag}: {count:,}")
