"""The public functions of ``geoliv survey``."""

import logging
import math
from pathlib import Path

import geopandas as gpd
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError

from geoliv.core.errors import InputError
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.listing import list_photos
from geoliv.outputs.output_directory import publish_outputs
from geoliv.spatial.staging import stage_input
from geoliv.spatial.table_writers import write_csv
from geoliv.survey.app import create_app
from geoliv.survey.database import Database, open_database
from geoliv.survey.photo_import import format_exclusions, import_photos
from geoliv.survey.questions import reconcile_questions
from geoliv.survey.results import Results
from geoliv.survey.server import (
    acquire_server_lock,
    create_listener,
    load_organiser_token,
    run_server,
)
from geoliv.survey.service import SurveyService
from geoliv.survey.settings import read_settings

log = logging.getLogger(__name__)

_SERVED_FRAME_SOURCE = "serve_survey"
"""The source name of an in-memory table. Its staged path would change with its content."""


def serve_survey(
    photos: str | Path | pd.DataFrame,
    db: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: str | Path | None = None,
    crs: str | None = None,
    sample: int | None = None,
    informative: bool = False,
    reword: bool = False,
) -> None:
    """Serve the voting page and the organiser's page, blocking until interrupted.

    Parameters
    ----------
    photos
        A table, vector file, directory, DataFrame or GeoDataFrame, which is imported as by
        `add_survey_photos`. A DataFrame replaces that of the previous call, under the source name
        ``"serve_survey"``.
    db
        The SQLite database, which is created if it does not exist.
    host, port
        The address to listen on. Port 0 selects a free port.
    settings
        A YAML file with the questions, the consent text and the limits. The default is the
        settings stored in ``db`` by the previous call.
    crs
        The CRS of a table's columns ``x`` and ``y``.
    sample
        The size of a spatially even sample of ``photos``; by default all are used.
    informative
        Whether to prefer, among photos with equally few votes, partners with similar scores.
    reword
        Whether changed wordings in ``settings`` keep their meaning, and therefore their votes.

    Raises
    ------
    GeolivError
        If an argument is invalid, the address is unavailable, ``db`` is already being served, or
        the wording of a question with votes has changed without ``reword``.
    """
    database_path = Path(db)
    new_settings = read_settings(Path(settings)) if settings else None
    source, table = _read_source(photos, crs)
    if isinstance(photos, pd.DataFrame):
        source = _SERVED_FRAME_SOURCE
    with (
        create_listener(host, port) as listener,
        open_database(database_path, create=True) as database,
        acquire_server_lock(database_path),
    ):
        token, token_location = load_organiser_token(database_path)
        active_settings = new_settings or database.read_settings()
        questions = reconcile_questions(database, active_settings, reword)
        _import_source(database, source, table, sample)
        service = SurveyService(database, active_settings, questions, informative)
        if not service.scheduler.photos.has_pair():
            raise InputError(
                "No two photos can be paired: they are all identical, or all within "
                f"{active_settings.nearby_m:g} m. Add photos, or lower nearby_m in --settings."
            )
        with database.transaction():
            database.set_metadata("settings", active_settings.model_dump(exclude_unset=True))
            database.set_metadata("questions", questions)
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}/"
        _log_progress(Results.from_path(database_path))
        log.info("Organiser's page: %sorganiser (the token is in %s)", url, token_location)
        log.info("Voting page: %s (stop with Ctrl+C)", url)
        run_server(create_app(service, token), listener)


def add_survey_photos(
    photos: str | Path | pd.DataFrame,
    db: str | Path,
    *,
    crs: str | None = None,
    sample: int | None = None,
    source: str | None = None,
) -> gpd.GeoDataFrame:
    """Import photos into a survey, which may be running.

    Photos of the same source that ``photos`` no longer lists are withdrawn. Their votes are kept.

    Parameters
    ----------
    photos
        A table, vector file, directory, DataFrame or GeoDataFrame. Paths are relative to the
        file, or for a DataFrame to the working directory.
    db
        The survey's SQLite database.
    crs
        The CRS of a table's columns ``x`` and ``y``.
    sample
        The size of a spatially even sample; by default the last value given for this source.
    source
        The name of the source. The default is the absolute path of a file or directory. A
        DataFrame without a name withdraws nothing.

    Returns
    -------
    geopandas.GeoDataFrame
        One row per photo in ``photos``, with a ``reason`` for each excluded photo.

    Raises
    ------
    GeolivError
        If an argument is invalid, no photo is usable, or an id refers to a different image.
    """
    with open_database(Path(db)) as database:
        default_source, table = _read_source(photos, crs)
        return _import_source(database, source or default_source, table, sample)


def export_survey(db: str | Path, out: str | Path | None = None) -> pd.DataFrame:
    """Return the votes of a survey, which may be running.

    Parameters
    ----------
    db
        The survey's SQLite database.
    out
        A CSV file to write the votes to.

    Returns
    -------
    pandas.DataFrame
        ``left`` and ``right`` (photo ids), ``winner``, ``question``, ``voter``, ``flag`` (empty,
        or why the vote is unreliable) and ``time`` (UTC).

    Raises
    ------
    GeolivError
        If ``db`` is not a survey database, or ``out`` is unwritable or not an earlier export.
    """
    votes = Results.from_path(Path(db)).export_votes()
    if out is not None:
        path = Path(out)
        with publish_outputs(
            path.parent, f"survey export --out {path.name}", Path(db).name
        ) as staging_directory:
            write_csv(staging_directory / path.name, votes)
    return votes


def _read_source(
    photos: str | Path | pd.DataFrame, crs: str | None
) -> tuple[str, gpd.GeoDataFrame]:
    """Return the absolute path of ``photos``, staged if necessary, and the photos that it lists."""
    path = stage_input(photos, "photos", ExecutionContext().cache)
    if not path.exists():
        raise InputError(f"{path} does not exist. Set --photos to a table or a directory.")
    try:
        return str(path.resolve()), list_photos(path, CRS(crs) if crs else None)
    except CRSError:
        raise InputError(f"--crs {crs!r} is not a known CRS. Use a code like EPSG:28992.") from None


def _import_source(
    database: Database, source: str, table: gpd.GeoDataFrame, sample: int | None
) -> gpd.GeoDataFrame:
    if sample is not None and sample < 2:
        raise InputError(f"--sample is {sample}, but a pair requires at least 2 photos.")
    photos = import_photos(database, source, table, sample, ExecutionContext().map)
    if exclusions := format_exclusions(photos):
        log.warning("Excluded: %s.", exclusions)
    if unlocated_count := photos.geometry[photos["reason"].isna()].isna().sum():
        log.warning("%s photos have no position, so nearby_m ignores them.", f"{unlocated_count:,}")
    return photos


def _log_progress(results: Results) -> None:
    settings = results.settings
    log.info("%s photos need %s votes each.", f"{len(results.collection.listed):,}", results.target)
    for question in settings.questions:
        progress = results.compute_progress(question)
        message = f"Question {question!r}: {progress.status}."
        if progress.missing_votes:
            rounds = math.ceil(progress.missing_votes / settings.votes_per_round)
            message += (
                f" {progress.photos_below_target:,} photos need at least {progress.missing_votes:,}"
                f" more votes ({rounds:,} rounds). Fewer photos (--sample) need fewer votes."
            )
        log.info("%s", message)
