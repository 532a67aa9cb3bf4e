import json

from tests.helpers import run_cli


def test_json_log_has_only_progress_and_message_records(town_catalog, encoder, monkeypatch):
    monkeypatch.setenv("GEOLIV_LOG_FORMAT", "json")
    options = "--catalog", town_catalog, "--encoder", encoder, "--out", "output"
    records = [json.loads(line) for line in run_cli("predict-grid", *options).stderr.splitlines()]
    progress = [record for record in records if "stage" in record]
    assert progress[0]["completed"] == 0
    assert progress[-1]["completed"] == progress[-1]["total"] > 0
    rerun_record = json.loads(run_cli("predict-grid", *options).stderr.splitlines()[0])
    assert rerun_record["level"] == "info"
    assert rerun_record["message"].startswith("Nothing has changed")
