"""One installation: its settings, catalogue, database and models."""

import gc
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import cached_property
from typing import IO, TYPE_CHECKING, Self

from app.intake.cells import DateOrder, Style
from app.interfaces import InterfacesFile
from app.progress import Progress
from app.settings import Settings
from app.store import Store
from app.timeline.catalogue import Catalogue

if TYPE_CHECKING:
    from app.intake.files import TableFile
    from app.intake.mappings.mapped import MappedFile
    from app.intake.summary import ImportSummary
    from app.registry import Registry


class Site:
    def __init__(self, settings: Settings) -> None:
        gc.set_threshold(20_000)  # requests and imports make many objects, and few cycles
        self.settings = settings
        self.zone: tzinfo = settings.timezone or UTC
        self.json_style = Style(settings.timezone)
        self.catalogue = Catalogue.load(settings.catalogue)
        self.interfaces = InterfacesFile(settings.interfaces, settings.home)
        self.store = Store(settings.database, self.catalogue)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @cached_property
    def registry(self) -> "Registry":
        from app.registry import Registry  # brings in every method, which an import has no use for

        return Registry(self.settings.home / "models")

    def first_key(self) -> str | None:
        """Make sure that there is an admin key. One that had to be generated is returned, this once."""
        configured = self.settings.admin_key
        return self.store.keys.ensure_first(configured.get_secret_value().strip() if configured else None)

    def import_file(
        self,
        file: "TableFile | MappedFile",
        dates: DateOrder | None,
        rejected_to: Callable[[], IO[bytes]],
        progress: Progress,
    ) -> "ImportSummary":
        from app.intake.importer import import_file  # brings in pyarrow, which serving has no use for

        write, writers = self.store.records.write, self.store.database.dialect.connections
        return import_file(
            file, write, self.file_style(dates), rejected_to, progress, writers, self.store.database.in_demand
        )

    def file_style(self, date_order: DateOrder | None = None) -> Style:
        return Style(self.settings.timezone, date_order, decimal_commas=True)
