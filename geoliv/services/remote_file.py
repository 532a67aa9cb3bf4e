"""Random access to a remote file, through HTTP range requests."""

import io
import os
from collections.abc import Buffer, Callable

type RangeReader = Callable[[int, int], tuple[bytes, int]]
"""Takes an offset and a byte count, as `HttpClient.get_range`; returns the bytes and file size."""

_HEADER_BYTES, _MAX_REQUEST_BYTES = 2**16, 2**25


class RemoteFile:
    """A file that ``read_range`` reads. Construction requests its header, for all its streams."""

    def __init__(self, read_range: RangeReader) -> None:
        self._read_range = read_range
        self._header, self.size = read_range(0, _HEADER_BYTES)

    def open(self) -> io.BufferedReader:
        """Return a new seekable stream, for use by one thread."""
        return io.BufferedReader(_RangeStream(self), _HEADER_BYTES)

    def read(self, offset: int, max_bytes: int) -> bytes:
        """Return up to ``max_bytes`` from ``offset``; the result is empty only at the end."""
        if offset < len(self._header) or offset >= self.size:
            return self._header[offset : offset + max_bytes]
        return self._read_range(offset, min(max_bytes, _MAX_REQUEST_BYTES))[0]


class _RangeStream(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self._file, self._offset = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size)[whence]
        return self._offset

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        content = self._file.read(self._offset, len(view))
        view[: len(content)] = content
        self._offset += len(content)
        return len(content)
