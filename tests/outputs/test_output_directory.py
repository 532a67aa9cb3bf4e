import json
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pytest
import shapely

from geoliv.core.errors import OutputError
from geoliv.outputs.manifest import MANIFEST_NAME
from geoliv.outputs.output_directory import (
    list_published_files,
    publish_outputs,
    validate_output_directory,
)
from tests.helpers import read_directory_contents, write_text

OUTPUT_DIRECTORY = Path("out")
GEOPACKAGE = OUTPUT_DIRECTORY / "map.gpkg"
POINTS = gpd.GeoDataFrame({"value": [1]}, geometry=[shapely.Point(1, 2)], crs=28992)


def publish_files(text_by_name, command="map", **options):
    with publish_outputs(OUTPUT_DIRECTORY, command, **options) as staging_directory:
        for name, text in text_by_name.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            write_text(staging_directory / name, text)


def publish_geopackage():
    with publish_outputs(OUTPUT_DIRECTORY, "map") as staging_directory:
        POINTS.to_file(staging_directory / GEOPACKAGE.name, layer="cells")


def read_outputs():
    return {
        path.relative_to(OUTPUT_DIRECTORY).as_posix(): content.decode("latin-1")
        for path, content in read_directory_contents(OUTPUT_DIRECTORY).items()
        if path.name != MANIFEST_NAME
    }


def test_publishing_removes_only_earlier_outputs_and_their_sidecars():
    publish_files({"a.tif": "1", "old/b.txt": "1", "model/c": "1"})
    for name in ("a.tif.aux.xml", "a.tif.ovr", "notes.txt", "model/user"):
        write_text(OUTPUT_DIRECTORY / name, "user")
    publish_files({"folds.gpkg": "1"}, "split")
    publish_files({"a.tif": "2"})
    expected = {"a.tif": "2", "notes.txt": "user", "model/user": "user", "folds.gpkg": "1"}
    assert read_outputs() == expected
    assert not (OUTPUT_DIRECTORY / "old").exists()
    assert list_published_files(OUTPUT_DIRECTORY, "map") == ["a.tif"]


@pytest.mark.parametrize("error", [OSError("No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing_index", range(7))
def test_exception_at_any_rename_restores_the_earlier_outputs(monkeypatch, error, failing_index):
    publish_files({"a": "1", "model/b": "1"})
    write_text(OUTPUT_DIRECTORY / "a", "edited")
    expected = read_directory_contents(OUTPUT_DIRECTORY)
    replace, call_indices = Path.replace, iter(range(99))

    def replace_or_fail(source, target):
        if next(call_indices) == failing_index:
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises((OutputError, KeyboardInterrupt)):
        publish_files({"a": "2", "model/b": "2", "new/c": "2"})
    assert read_directory_contents(OUTPUT_DIRECTORY) == expected
    assert not (OUTPUT_DIRECTORY / "new").exists()


@pytest.mark.parametrize("name", ["project.qgz", "model/card.json", "no_longer_written.xlsx"])
def test_edited_output_is_kept_under_a_logged_name(name, caplog):
    for edit_count in (1, 2):
        publish_files({"project.qgz": "1", "model/card.json": "1", name: "1"})
        path = OUTPUT_DIRECTORY / name
        stat = path.stat()
        write_text(path, "AB"[edit_count - 1])
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        publish_files({"project.qgz": "2", "model/card.json": "2"})
    backups = list(path.parent.glob(f"{path.stem}.backup-*{path.suffix}"))
    assert sorted(backup.read_text() for backup in backups) == ["A", "B"]
    assert all(backup.name in caplog.text for backup in backups)
    assert len(read_outputs()) == 4


def test_layer_saved_into_a_geopackage_is_kept():
    publish_geopackage()
    POINTS.to_file(GEOPACKAGE, layer="my_notes")
    publish_geopackage()
    (backup,) = OUTPUT_DIRECTORY.glob("map.backup-*.gpkg")
    assert gpd.read_file(backup, layer="my_notes").equals(POINTS)
    assert gpd.list_layers(GEOPACKAGE)["name"].tolist() == ["cells"]


def test_opened_or_copied_outputs_are_not_backed_up():
    publish_geopackage()
    original = GEOPACKAGE.read_bytes()
    with closing(sqlite3.connect(GEOPACKAGE)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_mode = DELETE")
    assert GEOPACKAGE.read_bytes() != original
    shutil.copytree(OUTPUT_DIRECTORY.rename("moved"), OUTPUT_DIRECTORY, copy_function=shutil.copy)
    publish_geopackage()
    assert list(read_outputs()) == ["map.gpkg"]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot rename an open file")
def test_open_geopackage_does_not_block_and_keeps_later_edits():
    publish_geopackage()
    with closing(sqlite3.connect(GEOPACKAGE)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; SELECT * FROM cells")
        validate_output_directory(OUTPUT_DIRECTORY, "map", ["map.gpkg"])
        publish_geopackage()
        connection.executescript("CREATE TABLE notes AS SELECT 'saved after the rerun'")
    assert gpd.read_file(GEOPACKAGE).equals(POINTS)
    with closing(sqlite3.connect(*OUTPUT_DIRECTORY.glob("map.backup-*.gpkg"))) as connection:
        assert connection.execute("SELECT * FROM notes").fetchall() == [("saved after the rerun",)]


def test_geopackage_with_pending_writes_is_rejected():
    publish_files({"a.gpkg": "1"})
    write_text(OUTPUT_DIRECTORY / "a.gpkg-wal", "edits")
    with pytest.raises(OutputError, match="Close its layers in QGIS"):
        validate_output_directory(OUTPUT_DIRECTORY, "map", ["a.gpkg"])


def test_large_file_is_rehashed_only_if_its_modification_time_changed(monkeypatch):
    monkeypatch.setattr("geoliv.outputs.manifest._MAX_REHASHED_BYTES", 0)
    publish_files({"untouched": "1", "edited": "1"})
    os.utime(write_text(OUTPUT_DIRECTORY / "edited", "2"), (1e9, 1e9))
    open_path, opened_paths = Path.open, []
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: opened_paths.append(path) or open_path(path, *a, **k)
    )
    publish_files({"new": "3"})
    assert OUTPUT_DIRECTORY / "untouched" not in opened_paths
    assert sorted(read_outputs().values()) == ["2", "3"]


@pytest.mark.parametrize("command", ["map", "evaluate"])
def test_outputs_of_another_dataset_are_never_replaced(command):
    publish_files({"metrics": "1"}, command, dataset="delft")
    with pytest.raises(OutputError, match=r"another dataset \(delft\).* leiden"):
        validate_output_directory(OUTPUT_DIRECTORY, "map", ["metrics"], dataset="leiden")
    with pytest.raises(OutputError, match="another dataset"):
        publish_files({"metrics": "2"}, dataset="leiden")
    publish_files({"folds": "2"}, "split", dataset="leiden")
    assert read_outputs() == {"metrics": "1", "folds": "2"}
    (OUTPUT_DIRECTORY / "metrics").unlink()
    publish_files({"metrics": "2"}, dataset="leiden")
    assert read_outputs() == {"metrics": "2", "folds": "2"}


def test_outputs_with_a_format_1_manifest_are_backed_up_once(caplog):
    (OUTPUT_DIRECTORY / "model").mkdir(parents=True)
    for name in ("a", "model/b", "folds"):
        write_text(OUTPUT_DIRECTORY / name, "old")
    manifest = {"map": ["a", "model/b"], "split": ["folds"]}
    write_text(OUTPUT_DIRECTORY / MANIFEST_NAME, json.dumps(manifest))
    validate_output_directory(OUTPUT_DIRECTORY, "map", ["a", "model"], dataset="delft")
    for text in "12":
        publish_files({"a": text, "model/b": text}, dataset="delft")
    (backup,) = (path.name for path in OUTPUT_DIRECTORY.glob("backup-*"))
    backups = {f"{backup}/a": "old", f"{backup}/model/b": "old"}
    assert read_outputs() == {"a": "2", "model/b": "2", "folds": "old"} | backups
    assert caplog.text.count(backup) == 1


def test_file_that_geoliv_did_not_write_is_never_replaced():
    OUTPUT_DIRECTORY.mkdir()
    write_text(OUTPUT_DIRECTORY / "a.tif", "user")
    with pytest.raises(OutputError, match="geoliv didn't write"):
        validate_output_directory(OUTPUT_DIRECTORY, "map", ["a.tif"])
    with pytest.raises(OutputError, match="geoliv didn't write"):
        publish_files({"a.tif": "1"})
    assert read_outputs() == {"a.tif": "user"}


def test_outputs_of_another_command_are_not_partially_replaced():
    publish_files({"metrics": "1"}, "evaluate")
    publish_files({"metrics": "2", "map": "2"})
    with pytest.raises(OutputError, match="results of `geoliv map`"):
        validate_output_directory(OUTPUT_DIRECTORY, "evaluate", ["metrics"])


def test_concurrent_publications_are_serialised():
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(publish_files, [dict.fromkeys("abc", text) for text in "12345678"]))
    outputs = {name: text for name, text in read_outputs().items() if text}
    assert sorted(outputs) == ["a", "b", "c"]
    assert len(set(outputs.values())) == 1


def test_manifest_entries_outside_the_directory_are_ignored():
    OUTPUT_DIRECTORY.mkdir()
    external_path = write_text("thesis.txt", "user").absolute()
    manifest = {"map": ["../thesis.txt", str(external_path)]}
    write_text(OUTPUT_DIRECTORY / MANIFEST_NAME, json.dumps(manifest))
    publish_files({"a": "1"})
    assert external_path.exists()


def test_unwritable_directory_fails_validation():
    write_text("file", "")
    with pytest.raises(OutputError, match="can't be written"):
        validate_output_directory(Path("file/out"), "map", ["a"])
