"""Shared benchmark code: timing, memory measurement and the TorchGeo baseline."""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import geopandas as gpd
import psutil

from geoliv.config import read_dataset


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Build the argument parser of a benchmark that compares with TorchGeo on a dataset."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("dataset")
    parser.add_argument("--torchgeo", required=True, help="a Python that has TorchGeo installed")
    parser.add_argument("--sample", type=int, default=80, help="cells to time TorchGeo on")
    return parser


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the wall time of ``function()`` in seconds, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def print_rates(unit: str, rate: float, baseline_name: str, baseline_rate: float) -> None:
    """Print geoliv's ``rate`` and the ``baseline_rate`` in ``unit`` per second, and their ratio."""
    print(
        f"geoliv {rate:,.2f} {unit}/s, {baseline_name} {baseline_rate:,.2f} {unit}/s, "
        f"ratio {rate / baseline_rate:.2f}"
    )


def run_with_limits(
    command: Sequence[object], timeout_seconds: float = math.inf, memory_limit_gb: float = math.inf
) -> tuple[bool, float, float]:
    """Run ``command``, and kill it if it exceeds ``timeout_seconds`` or ``memory_limit_gb``.

    Returns whether it succeeded, its wall time in seconds and its peak resident memory in GB.
    """
    start, peak_gb = time.perf_counter(), 0.0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak_gb = max(peak_gb, process.memory_info().rss / 1e9)
            if peak_gb > memory_limit_gb or time.perf_counter() - start > timeout_seconds:
                process.kill()
        time.sleep(0.02)
    return process.returncode == 0, time.perf_counter() - start, peak_gb


def measure_python(*arguments: object) -> tuple[float, float]:
    """Run Python with ``arguments``, and return its wall time in seconds and peak memory in GB."""
    succeeded, elapsed, peak_gb = run_with_limits([sys.executable, *arguments])
    if not succeeded:
        sys.exit(1)
    return elapsed, peak_gb


def measure_torchgeo_rate(args: argparse.Namespace, cells: gpd.GeoDataFrame, task: str) -> float:
    """Return TorchGeo's patches per second on a seeded sample of ``cells``.

    ``task`` is ``read`` or ``predict``.
    """
    patches = cells.sample(args.sample, random_state=0).sort_index().buffer(200).bounds.round()
    job = {
        "task": task,
        "imagery": read_dataset(args.catalog, args.dataset)[1].imagery.path[0],
        "crs": cells.crs.to_string(),
        "patches": patches.to_numpy().tolist(),
    }
    command = [args.torchgeo, str(Path(__file__).with_name("torchgeo_peer.py"))]
    return float(subprocess.check_output(command, input=json.dumps(job), text=True))
