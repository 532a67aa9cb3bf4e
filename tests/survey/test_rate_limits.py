import pytest

from geoliv.survey.rate_limits import RateLimiter, RateLimitError


def test_limiter_allows_a_burst_and_then_its_rate():
    limiter = RateLimiter(per_second=2, burst_seconds=5)
    for _ in range(10):
        limiter.consume_token("a", now=100)
    with pytest.raises(RateLimitError) as error:
        limiter.consume_token("a", now=100)
    assert error.value.retry_seconds == 0.5
    limiter.consume_token("b", now=100)
    limiter.consume_token("a", now=100.5)
    with pytest.raises(RateLimitError):
        limiter.consume_token("a", now=100.9)
