"""`ablate` on a synthetic town where imagery and photos each carry half of the signal."""

from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import geoliv
from tests.helpers import run_cli, write_catalog


def get_tau_by_modality(table):
    return {row["modality"]: row["kendall_tau"] for row in table}


def test_fusion_outperforms_each_modality_in_default_recipe(multimodal_catalog, encoder):
    arguments = [
        "ablate",
        "--catalog",
        str(multimodal_catalog),
        "--encoder",
        encoder,
        "--out",
        "out",
    ]
    stdout = run_cli(*arguments).stdout
    tau = get_tau_by_modality(pd.read_csv("out/ablation.csv").to_dict("records"))
    assert tau["both"] > 0.2 + max(tau["aerial"], tau["ground"])
    assert min(tau["aerial"], tau["ground"]) > tau["interpolation"]
    assert "Variant 3: the photos helped" in stdout
    assert Image.open("out/ablation.png").width > 1000


@pytest.mark.usefixtures("small_network")
def test_fusion_outperforms_each_modality_in_paper_recipe(multimodal_catalog):
    tau = get_tau_by_modality(
        geoliv.ablate(catalog=multimodal_catalog, recipe="paper", epochs=6).attrs["table"]
    )
    assert tau["both"] > 0.1 + max(tau["aerial"], tau["ground"])


def test_shuffled_photos_are_not_reported_as_helpful(catalog_entry, encoder):
    table = pd.read_csv(catalog_entry["photos"]["path"])
    files = Path(catalog_entry["photos"]["path"]).parent / table["path"].sample(
        frac=1, random_state=0
    )
    table.assign(path=files.to_numpy()).to_csv("shuffled.csv")
    write_catalog(**catalog_entry)
    sources = [catalog_entry["photos"]["path"], "shuffled.csv"]
    rows = geoliv.ablate(encoder=encoder, photos=sources).attrs["table"]
    assert [row["photos_helped"] == "yes" for row in rows if row["modality"] == "both"] == [
        True,
        False,
    ]
