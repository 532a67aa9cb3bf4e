"""The base class of the algorithms that run one geoliv command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from qgis.core import QgsProcessingException, QgsProcessingFeedback, QgsProcessingUtils

from .algorithm import GeolivAlgorithm
from .inputs import AlgorithmInputs
from .installation import EXECUTABLE_SETTING, find_executable
from .process import ProcessResult, build_clean_environment, run_process


class CommandAlgorithm(GeolivAlgorithm):
    """An algorithm that exports its inputs into a temporary directory and runs geoliv on them."""

    def processAlgorithm(self, parameters, context, feedback) -> dict:
        if find_executable() is None:
            raise QgsProcessingException(
                "This version of geoliv is not installed. Run the algorithm 'Install geoliv' "
                f"(geoliv:install), or set {EXECUTABLE_SETTING} to an existing geoliv executable."
            )
        with TemporaryDirectory(dir=QgsProcessingUtils.tempFolder()) as directory:
            return self.run_command(
                AlgorithmInputs(self, parameters, context, feedback, Path(directory))
            )

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        """Run the command on ``inputs``, and return the algorithm's outputs by name."""
        raise NotImplementedError


def call_geoliv(
    command: str, arguments: Sequence, options: Mapping, feedback: QgsProcessingFeedback
) -> ProcessResult:
    """Run a geoliv command, and return its result whatever the exit code.

    Parameters
    ----------
    command
        The subcommand, such as ``predict-grid``.
    arguments
        Its positional arguments.
    options
        Its options, by name without the leading dashes. True is a flag; a falsy value is omitted.
    feedback
        Receives the progress and log, and can cancel the command.
    """
    flags = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value
    ]
    command_line = [find_executable(), command, *flags, "--", *arguments]
    return run_process(command_line, feedback, build_clean_environment())


def run_geoliv(
    command: str, arguments: Sequence, options: Mapping, feedback: QgsProcessingFeedback
) -> str:
    """Like `call_geoliv`, but log and return stdout, and raise geoliv's error if it fails."""
    result = call_geoliv(command, arguments, options, feedback)
    result.raise_on_failure()
    for line in result.stdout.splitlines():
        # The log is HTML, which collapses the spaces that align a table.
        feedback.pushConsoleInfo(line.replace("  ", "\N{NO-BREAK SPACE}" * 2))
    return result.stdout
