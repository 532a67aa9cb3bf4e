"""Rate limiting. Client addresses are held only here, in memory."""

import ipaddress
from collections import OrderedDict
from functools import lru_cache

from geoliv.core.errors import GeolivError

_MAX_CLIENTS = 100_000


class RateLimitError(GeolivError):
    """A client exceeded its rate limit, and may retry after ``retry_seconds``."""

    def __init__(self, retry_seconds: float) -> None:
        super().__init__(f"Rate limit exceeded. Retry after {retry_seconds:.1f} s.")
        self.retry_seconds = retry_seconds


class RateLimiter:
    """Per-client token buckets, filled at ``per_second``, with ``burst_seconds`` of capacity."""

    def __init__(self, per_second: float, burst_seconds: float) -> None:
        self._interval = 1 / per_second
        self._tolerance = max(burst_seconds - self._interval, 0)
        self._refill_times: OrderedDict[str, float] = OrderedDict()

    def consume_token(self, client: str, now: float) -> None:
        """Count a request of ``client`` at ``now`` seconds, or raise `RateLimitError`."""
        refill_time = max(self._refill_times.get(client, now), now)
        if (retry_seconds := refill_time - now - self._tolerance) > 1e-6:
            raise RateLimitError(retry_seconds)
        self._refill_times[client] = refill_time + self._interval
        self._refill_times.move_to_end(client)
        if len(self._refill_times) > _MAX_CLIENTS:
            self._refill_times.popitem(last=False)


@lru_cache(maxsize=1024)
def normalise_address(host: str) -> str:
    """Return the rate limit key of ``host``: for IPv6 its /64, which one client controls.

    >>> normalise_address("2001:db8::1"), normalise_address("::ffff:192.0.2.7")
    ('2001:db8::/64', '192.0.2.7')
    """
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
