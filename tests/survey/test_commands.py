"""The database, photo import, export and input validation, without a running server."""

import os
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import ExifTags, Image

from benchmarks.survey_simulation import build_lattice, write_synthetic_photos
from geoliv import add_survey_photos, export_survey
from geoliv.cli.main import main
from geoliv.core.errors import GeolivError
from geoliv.survey.database import open_database
from geoliv.survey.results import Results
from tests.helpers import write_text


@pytest.fixture
def db():
    with open_database(Path("new.db"), create=True) as database:
        return database.path


@pytest.fixture
def format1_db():
    with closing(sqlite3.connect("format1.db")) as db:
        db.executescript(Path(__file__).with_name("format1.sql").read_text())
    return Path("format1.db")


def read_listed_ids(db):
    return Results.from_path(db).photos.query("listed")["id"].tolist()


def run_failing_command(*arguments):
    result = CliRunner().invoke(main, ["survey", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 1
    return result.stderr


def test_format_1_database_opens_completely(format1_db, table):
    result = CliRunner().invoke(main, ["survey", "export", "--db", str(format1_db)])
    assert result.stdout == "Wrote votes.csv\nVotes: 2\nVoters: 2\nFlagged too_fast: 1\n"
    assert Path("votes.csv").read_text("utf-8-sig").splitlines() == [
        "left,right,winner,question,voter,flag,time",
        "007,b,left,green,v1,,2023-11-14 22:13:27+00:00",
        "withdrawn,b,equal,green,v2,too_fast,2023-11-14 22:13:30+00:00",
    ]
    overview = Results.from_path(format1_db).build_overview()
    (question,) = overview["questions"]
    assert [overview[key] for key in ("photos", "voters", "votes", "target")] == [2, 2, 2, 1]
    assert (question["wording"], question["status"]) == ({"en": "Greener?"}, "done")
    assert question["vote_counts"] == [1, 1, 0]
    assert question["scores"][0] > 0 > question["scores"][1]
    settings = write_text("settings.yaml", "questions: {green: 'Less green?'}")
    serve = ["serve", "--photos", table, "--db", format1_db, "--port", 0, "--settings", settings]
    assert "has votes on the wording 'Greener?'" in run_failing_command(*serve)
    add_survey_photos(table, format1_db)
    assert len(read_listed_ids(format1_db)) == 18


def test_export_and_overview_work_without_votes_or_positions(db, table):
    add_survey_photos(table.parent, db)
    assert export_survey(db, "votes.csv").empty
    (question,) = Results.from_path(db).build_overview()["questions"]
    assert (question["status"], question["missing_votes"]) == ("collecting", 16 * 12 / 2)
    assert Results.from_path(db).build_photo_index()["regions"] == []


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_new_database_is_readable_by_its_owner_only(db):
    assert db.stat().st_mode & 0o777 == 0o600


def test_foreign_files_are_rejected_and_not_modified(format1_db, table):
    with (
        closing(sqlite3.connect("other.gpkg")) as other,
        closing(sqlite3.connect(format1_db)) as newer,
    ):
        other.execute("CREATE TABLE layer (x)")
        newer.execute("PRAGMA user_version = 99")
    for file, message in [
        (Path("other.gpkg"), "is not a survey database"),
        (table, "as a survey database"),
        (format1_db, "has format 99"),
    ]:
        before = file.read_bytes()
        assert message in run_failing_command("serve", "--photos", table, "--db", file, "--port", 0)
        assert message in run_failing_command("export", "--db", file)
        assert file.read_bytes() == before
    assert "does not exist" in run_failing_command("export", "--db", "typo.db")
    assert not Path("typo.db").exists()


def test_export_overwrites_only_an_earlier_export(format1_db, table):
    export_survey(format1_db, "votes.csv")
    export_survey(format1_db, "votes.csv")
    for file in (format1_db, table):
        before = file.read_bytes()
        assert "which geoliv didn't write" in run_failing_command(
            "export", "--db", format1_db, "--out", file
        )
        assert file.read_bytes() == before
    assert "can't be written" in run_failing_command(
        "export", "--db", format1_db, "--out", table / "votes.csv"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("question: Safer?", "Did you mean 'questions'?"),
        ("questions: {a: {fr: Quoi}}", "'en', 'nl' or 'es'"),
        ("questions: {}", "at least 1 item"),
        ("questions: {a: One, A: Two}", "given twice"),
        ("limits: {voter_per_second: 0}", "greater than 0"),
        ("nearby_m: 5000", "all within 5000 m"),
    ],
)
def test_invalid_settings_are_reported(table, settings, message):
    file = write_text("settings.yaml", settings)
    assert message in run_failing_command(
        "serve", "--photos", table, "--db", "db", "--port", 0, "--settings", file
    )


def test_invalid_options_are_reported(table, monkeypatch):
    serve = ["serve", "--db", "db", "--port", 0, "--photos"]
    assert "does not exist" in run_failing_command(*serve, "typo.csv")
    assert "settings file typo.yaml does not exist" in run_failing_command(
        *serve, table, "--settings", "typo.yaml"
    )
    assert "not a known CRS" in run_failing_command(*serve, table, "--crs", "Amersfort")
    assert "at least 2 photos" in run_failing_command(*serve, table, "--sample", 1)
    assert "2 no file named" in run_failing_command(*serve, write_text("ids.csv", "id\na\nb"))
    assert "all identical" in run_failing_command(
        *serve, write_synthetic_photos(Path("same"), build_lattice(4), image_count=1)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "another --port" in run_failing_command(
            *serve, table, "--port", listener.getsockname()[1]
        )
    monkeypatch.setenv("GEOLIV_SURVEY_TOKEN", "hunter2")
    assert "16 to 256" in (message := run_failing_command(*serve, table))
    assert "hunter2" not in message


def test_import_synchronises_each_source_separately(db, table):
    (table.parent / "3.jpg").unlink()
    (table.parent / "4.jpg").write_text("not an image")
    reasons = add_survey_photos(table, db).set_index("id")["reason"].dropna()
    assert reasons.to_dict() == {"p3": "file not found", "p4": "unreadable or cut short"}
    add_survey_photos(
        write_synthetic_photos(Path("more"), build_lattice(2).assign(id=["x", "y"])), db
    )
    pd.read_csv(table)[:2].assign(author="The council").to_csv(table, index=False)
    add_survey_photos(table, db)
    assert read_listed_ids(db) == ["p0", "p1", "x", "y"]
    assert Results.from_path(db).photos["author"][:2].tolist() == ["The council"] * 2


def test_data_frames_withdraw_photos_only_under_a_source_name(db, table):
    frame = pd.read_csv(table).assign(path=lambda rows: "photos/" + rows["path"])
    points = gpd.points_from_xy(frame["lon"], frame["lat"], crs=4326)
    shapes = gpd.GeoDataFrame(frame[["id", "path"]], geometry=points).to_crs(32636)
    add_survey_photos(frame[:2], db)
    add_survey_photos(frame[2:4], db)
    add_survey_photos(shapes[4:7], db, source="east")
    add_survey_photos(shapes[5:8], db, source="east")
    assert read_listed_ids(db) == ["p0", "p1", "p2", "p3", "p5", "p6", "p7"]
    photos = Results.from_path(db).photos
    assert photos["lon"].tolist() == pytest.approx(frame["lon"][:8].tolist())
    assert Path(photos["path"][7]).samefile("photos/7.jpg")


def test_photos_may_move_but_an_id_keeps_its_image(db, table):
    add_survey_photos(table, db)
    moved = Path(shutil.move(table.parent, "moved")).absolute()
    add_survey_photos(moved / table.name, db)
    photos = Results.from_path(db).photos
    assert photos["path"].tolist() == [str(moved / f"{n}.jpg") for n in range(16)]
    with pytest.raises(GeolivError, match=r"different images under these ids of swap\.csv: p0"):
        add_survey_photos(write_text(moved / "swap.csv", "id,path\np0,1.jpg\nnew,2.jpg"), db)
    pd.testing.assert_frame_equal(Results.from_path(db).photos, photos)


def test_image_replaced_at_the_same_path_is_rejected(db, table):
    add_survey_photos(table, db)
    time.sleep(0.02)  # File times have the resolution of a clock tick.
    shutil.copy2(table.with_name("1.jpg"), table.with_name("0.jpg"))
    with pytest.raises(GeolivError, match=r"different images under these ids of photos\.csv: p0\."):
        add_survey_photos(table, db)


def test_exif_positions_survive_a_second_import(db):
    Path("walk").mkdir()
    for minutes in (1, 2):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (52, minutes * 15, 0), 3: "E", 4: (5, 0, 0)}
        Image.new("RGB", (8, 6)).save(f"walk/{minutes}.jpg", exif=exif)
    for _ in range(2):
        add_survey_photos("walk", db)
        assert Results.from_path(db).photos["lat"].tolist() == [52.25, 52.5]


def test_x_and_y_are_transformed_from_crs(db, table):
    origin_table = write_text(table.with_name("rd.csv"), "path,x,y\n0.jpg,155000,463000")
    add_survey_photos(origin_table, db, crs="EPSG:28992")
    position = Results.from_path(db).photos.loc[0, ["lon", "lat"]].tolist()
    assert position == pytest.approx([5.3872, 52.1552], abs=1e-4)  # The Dutch grid's origin.


def test_sample_is_even_persistent_and_extensible(db):
    clustered = build_lattice(100, step=0.00001).assign(id=lambda p: "clustered " + p["id"])
    table = write_synthetic_photos(
        Path("photos"), pd.concat([clustered, build_lattice(9, step=0.01)[1:]]), image_count=5
    )
    add_survey_photos(table, db, sample=9)
    first = read_listed_ids(db)
    assert first == ["clustered p0", *(f"p{n}" for n in range(1, 9))]
    add_survey_photos(table, db)
    assert read_listed_ids(db) == first
    add_survey_photos(table, db, sample=10)
    assert read_listed_ids(db) == [*first, "clustered p99"]
