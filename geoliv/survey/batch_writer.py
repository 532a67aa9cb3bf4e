"""Group commit: database writes that are durable before they are acknowledged."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

from geoliv.survey.database import Database


class BatchWriter:
    """Commits the writes of one event loop iteration as one transaction, with a single fsync."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    async def write[Result](self, operation: Callable[[], Result]) -> Result:
        """Call ``operation`` in the next transaction, and return its result after the commit.

        Raises
        ------
        sqlite3.Error
            If the transaction was rolled back.
        """
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._commit_batch)
        future: asyncio.Future[Result] = loop.create_future()
        self._queue.append((operation, future))
        return await asyncio.shield(future)

    def _commit_batch(self) -> None:
        batch, self._queue = self._queue, []
        try:
            with self._database.transaction():
                results = [operation() for operation, _ in batch]
        except sqlite3.Error as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
