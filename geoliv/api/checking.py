"""``check``."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from geoliv.api.mapping import start_mapping_run
from geoliv.config.options import DatasetOptions
from geoliv.core.errors import CancelledError, GeolivError, NotFetchedError
from geoliv.execution.context import ExecutionContext
from geoliv.outputs.output_directory import find_existing_ancestor
from geoliv.workflow import validation
from geoliv.workflow.costs import Cost, estimate_cost
from geoliv.workflow.input_loading import open_input_files, place_inputs
from geoliv.workflow.map_outputs import load_zones
from geoliv.workflow.request import DatasetLike, Request, read_entry, resolve_request
from geoliv.workflow.targets import build_folds, load_targets
from geoliv.workflow.validation import Finding


class _Findings(list[Finding]):
    @property
    def has_error(self) -> bool:
        return any(finding.level == "error" for finding in self)

    @contextmanager
    def capture(self, topic: str) -> Iterator[None]:
        """Record a `GeolivError` under ``topic``, instead of propagating it."""
        try:
            yield
        except CancelledError:
            raise
        except NotFetchedError as error:
            self.append(Finding("services", "warning", str(error)))
        except GeolivError as error:
            self.append(Finding(topic, "error", str(error)))


def check(
    dataset: DatasetLike = None,
    *,
    out: str | Path | None = None,
    model: str | Path | None = None,
    online: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Report what would fail in `predict_grid` with the same arguments. Nothing is downloaded.

    Parameters
    ----------
    dataset, out, model, **options
        As for `predict_grid`.
    online
        Whether to confirm each of the dataset's services with a few small requests.

    Returns
    -------
    pandas.DataFrame
        The ``topic``, ``level`` (ok, warning or error) and ``message`` of each finding. ``attrs``
        has ``ok`` and, without errors, the estimated ``seconds``, ``cache_bytes`` and
        ``output_bytes``.
    """
    findings, cost = _Findings(), None
    with findings.capture("set-up"):
        if online:
            findings += _probe_services(dataset, options)
        request, context = resolve_request(dataset, options, model, offline=True)
        estimate = _inspect_dataset(request, findings, context)
        with findings.capture("output"):
            run = start_mapping_run(request, out)
            if cost := estimate:
                findings += _describe_cost(cost, context.cache.root, run.output_directory)
    table = pd.DataFrame(findings)
    table.attrs = {"ok": not findings.has_error} | (cost._asdict() if cost else {})
    return table


def _probe_services(dataset: DatasetLike, arguments: dict[str, Any]) -> Iterator[Finding]:
    from geoliv.services.probes import probe_services

    options = DatasetOptions.parse(arguments)
    context = ExecutionContext.from_options(options)
    _, entry = read_entry(dataset, options, context.cache)
    for topic, success, message in probe_services(entry, context):
        yield Finding(topic, "ok" if success else "error", message)


def _inspect_dataset(
    request: Request, findings: _Findings, context: ExecutionContext
) -> Cost | None:
    """Check each file by itself and, if all can be read, how they fit together."""
    dataset, model, inputs, scored_count = request.dataset, request.model, None, 0
    if model:
        with findings.capture("model"):
            findings += validation.inspect_model(dataset, model)
    with findings.capture("scores"):
        if not (model or dataset.config.scores):
            raise dataset.build_missing_key_error("scores", ", or use a saved model with --model")
    files = open_input_files(dataset, model, context, findings.capture)
    findings += validation.inspect_files(files)
    if not findings.has_error:
        with findings.capture("area"):
            inputs = place_inputs(dataset, files, model, context)
    if inputs is None:
        return None
    findings += validation.inspect_coverage(inputs)
    with findings.capture("imagery"):
        findings += validation.inspect_brightness(inputs)
    for column in () if model else request.columns:
        with findings.capture("scores"):
            targets = load_targets(inputs, context, column)
            scored_count += len(targets.table)
            findings += validation.inspect_targets(inputs, targets)
            findings.append(
                validation.describe_folds(build_folds(inputs, targets, request.training))
            )
    with findings.capture("zones"):
        if (zones := load_zones(inputs)) is not None:
            message = f"{len(zones):,} polygons, of which {zones['name'].count():,} have a name."
            findings.append(Finding("zones", "ok", message))
    with findings.capture("photos"):
        findings += validation.inspect_photo_coverage(inputs)
    return None if findings.has_error else estimate_cost(request, inputs, scored_count, context)


def _describe_cost(cost: Cost, cache: Path, output_directory: Path) -> Iterator[Finding]:
    minutes = max(1, round(cost.seconds / 60))
    duration = f"{minutes} min" if minutes < 100 else f"{minutes / 60:.0f} h"
    yield Finding("time", "ok", f"Roughly {duration} without a GPU, less what is cached.")
    for directory, size in {cache: cost.cache_bytes, output_directory: cost.output_bytes}.items():
        free = shutil.disk_usage(find_existing_ancestor(directory)).free
        required = f"Roughly {size // 10**6 + 1:,} MB in {directory}"
        message = f"{required}, where {free / 1e6:,.0f} MB is free."
        yield Finding("disk", "ok" if size < free else "warning", message)
