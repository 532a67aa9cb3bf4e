"""The plugin's life cycle, and its Processing provider."""

from __future__ import annotations

import processing
from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.PyQt.QtWidgets import QPushButton

from .analysis import CompareAlgorithm, ExplainAlgorithm, SummariseAlgorithm
from .installation import EXECUTABLE_SETTING, InstallAlgorithm, find_executable
from .mapping import CheckAlgorithm, MapWithModelAlgorithm, TrainAndMapAlgorithm

_ALGORITHM_TYPES = (
    CheckAlgorithm,
    TrainAndMapAlgorithm,
    MapWithModelAlgorithm,
    SummariseAlgorithm,
    CompareAlgorithm,
    ExplainAlgorithm,
    InstallAlgorithm,
)


class GeolivProvider(QgsProcessingProvider):
    """The algorithms ``geoliv:*``, and the setting that names an existing geoliv."""

    def id(self) -> str:
        return "geoliv"

    def name(self) -> str:
        return "geoliv"

    def load(self) -> bool:
        description = "geoliv executable (empty for the plugin's own installation)"
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(
            Setting(self.name(), EXECUTABLE_SETTING, description, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(EXECUTABLE_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm_type in _ALGORITHM_TYPES:
            self.addAlgorithm(algorithm_type())


class GeolivPlugin:
    """Registers the provider, and on the desktop offers to install geoliv if it is missing."""

    def __init__(self, iface) -> None:
        self._iface = iface
        self._provider: GeolivProvider | None = None

    def initProcessing(self) -> None:
        if self._provider is None:
            self._provider = GeolivProvider()
            QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()
        if find_executable() is None:
            self._offer_installation()

    def unload(self) -> None:
        if self._provider is not None:
            QgsApplication.processingRegistry().removeProvider(self._provider)
            self._provider = None

    def _offer_installation(self) -> None:
        message_bar = self._iface.messageBar()
        message = message_bar.createMessage("geoliv", "This version is not installed yet.")
        button = QPushButton("Install…")
        button.clicked.connect(lambda: processing.execAlgorithmDialog("geoliv:install"))
        message.layout().addWidget(button)
        message_bar.pushWidget(message)
