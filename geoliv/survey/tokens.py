"""Signed voter keys and tickets, which remain valid after a server restart."""

import hashlib
from typing import Any, NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from geoliv.core.errors import GeolivError


class InvalidTokenError(GeolivError):
    """A voter key or a ticket has an invalid signature, or belongs to another voter."""


class OutdatedTicketError(GeolivError):
    """A ticket was issued for a wording that has since been replaced."""


class Ticket(NamedTuple):
    """The authorisation of one voter to vote once on one pair of photo numbers."""

    id: str
    voter: str
    question: str
    left: int
    right: int
    issued: float
    """Unix time, in seconds."""
    version: int = 0
    """The version of the question's wording that was displayed."""


class TokenSigner:
    """Signs values with ``secret``, salted by ``purpose`` so that a key is no valid ticket."""

    def __init__(self, secret: str, purpose: str) -> None:
        options = {"digest_method": hashlib.sha256}
        self._serializer = URLSafeSerializer(secret, salt=purpose, signer_kwargs=options)
        self._purpose = purpose

    def sign(self, value: Any) -> str:
        """Serialise ``value`` into a URL-safe token that is signed but not encrypted."""
        return self._serializer.dumps(value)

    def verify(self, token: str) -> Any:
        """Return the value in ``token``, or raise `InvalidTokenError`."""
        try:
            return self._serializer.loads(token)
        except BadData:
            raise InvalidTokenError(f"The {self._purpose} has an invalid signature.") from None
