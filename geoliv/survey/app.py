"""The HTTP layer: routes, authentication, rate limits and error responses."""

import asyncio
import logging
import math
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, StringConstraints
from starlette.types import ASGIApp

from geoliv.core.errors import InputError, OutputError
from geoliv.outputs.web import read_map_script, read_map_stylesheet
from geoliv.spatial.table_writers import write_csv
from geoliv.survey.rate_limits import RateLimiter, RateLimitError, normalise_address
from geoliv.survey.results import Results
from geoliv.survey.security_headers import add_security_headers
from geoliv.survey.service import SurveyService
from geoliv.survey.tokens import InvalidTokenError, OutdatedTicketError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 4096

# Not from mimetypes: the Windows registry often maps .js to text/plain, which browsers reject.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATUS_CODES: dict[type[Exception], int] = {
    InvalidTokenError: 403,
    InputError: 409,
    OutdatedTicketError: 410,
}
_NO_STORE = {"cache-control": "no-store"}
_PAGES = {"": "vote.html", "organiser": "organiser.html"}

SignedToken = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]+$")]


class _PairRequest(BaseModel):
    question: str | None = None
    ticket: SignedToken | None = None


class _UndoRequest(BaseModel):
    ticket: SignedToken


class _VoteRequest(_UndoRequest):
    winner: Literal["left", "right", "equal"]


def create_app(service: SurveyService, token: str) -> ASGIApp:
    """Create the ASGI application for ``service``, with ``token`` as the organiser's password.

    Every handler is ``async``, so that ``service`` is used from one thread only.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        background_task = asyncio.create_task(service.run_background_tasks())
        yield
        background_task.cancel()

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        # Traces would record voters' IP addresses.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for error_type in (RateLimitError, RequestValidationError, *_STATUS_CODES):
        app.add_exception_handler(error_type, _handle_client_error)
    for error_type in (sqlite3.Error, OutputError):
        app.add_exception_handler(error_type, _handle_database_error)
    limits = service.settings.limits
    voter_limiter = RateLimiter(limits.voter_per_second, burst_seconds=20)
    address_limiter = RateLimiter(limits.address_per_second, burst_seconds=20)
    new_voter_limiter = RateLimiter(limits.new_voters_per_hour / 3600, burst_seconds=1800)
    directory = Path(__file__).with_name("static")
    files = {
        file.name: file.read_bytes() for file in directory.iterdir() if file.suffix in _MEDIA_TYPES
    }
    files |= {"map.js": read_map_script().encode(), "map.css": read_map_stylesheet().encode()}

    def enforce_limit(request: Request, limiter: RateLimiter = address_limiter) -> None:
        limiter.consume_token(
            normalise_address(request.client.host if request.client else ""), time.monotonic()
        )

    def authenticate_voter(request: Request) -> str:
        # The voter limit is checked first, so that one voter cannot exhaust a shared address.
        voter = service.authenticate_voter(_get_bearer_token(request))
        voter_limiter.consume_token(voter, time.monotonic())
        enforce_limit(request)
        return voter

    def authenticate_organiser(request: Request) -> None:
        enforce_limit(request)
        if not secrets.compare_digest(_get_bearer_token(request).encode(), token.encode()):
            raise HTTPException(401, "Invalid organiser token.", {"www-authenticate": "Bearer"})

    @app.post("/api/pairs")
    async def issue_pair(request: Request, body: _PairRequest) -> Response:
        pair = service.issue_pair(authenticate_voter(request), body.question, body.ticket)
        return JSONResponse({"pair": pair})

    @app.post("/api/votes")
    async def record_vote(request: Request, body: _VoteRequest) -> Response:
        await service.record_vote(authenticate_voter(request), body.ticket, body.winner)
        return JSONResponse({})

    @app.get("/images/{name}")
    async def get_image(request: Request, name: str) -> Response:
        enforce_limit(request)
        if (jpeg := await service.load_image(name)) is None:
            raise HTTPException(404)
        return Response(jpeg, 200, {"cache-control": "private, max-age=3600"}, "image/jpeg")

    @app.post("/api/undo")
    async def undo_vote(request: Request, body: _UndoRequest) -> Response:
        ticket = await service.undo_vote(authenticate_voter(request), body.ticket)
        return JSONResponse({"ticket": ticket})

    @app.post("/api/voters")
    async def create_voter(request: Request) -> Response:
        enforce_limit(request, new_voter_limiter)
        return JSONResponse({"key": service.create_voter_key()})

    @app.get("/api/survey")
    async def get_survey(request: Request) -> Response:
        enforce_limit(request)
        return JSONResponse(service.describe_survey())

    @app.get("/api/overview")
    async def get_overview(request: Request) -> Response:
        authenticate_organiser(request)
        return JSONResponse(await service.get_overview(), headers=_NO_STORE)

    @app.get("/api/photos")
    async def get_photo_index(request: Request) -> Response:
        authenticate_organiser(request)
        index = await asyncio.to_thread((await service.read_results()).build_photo_index)
        return JSONResponse(index, headers=_NO_STORE)

    @app.get("/api/export")
    async def get_export(request: Request) -> Response:
        authenticate_organiser(request)
        content = await asyncio.to_thread(_encode_export, await service.read_results())
        return Response(content, 200, _NO_STORE, "text/csv")

    @app.api_route("/{name:path}", methods=["GET", "HEAD"])
    async def get_static_file(request: Request, name: str) -> Response:
        enforce_limit(request)
        if (name := _PAGES.get(name, name)) not in files:
            raise HTTPException(404)
        return Response(files[name], media_type=_MEDIA_TYPES[Path(name).suffix])

    return add_security_headers(app)


def _get_bearer_token(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _encode_export(results: Results) -> bytes:
    with TemporaryDirectory() as directory:
        write_csv(path := Path(directory, "votes.csv"), results.export_votes())
        return path.read_bytes()


async def _handle_client_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # FastAPI's default response would echo the request body.
        return JSONResponse({"detail": error.errors()[0]["msg"]}, 422)
    if isinstance(error, RateLimitError):
        headers = {"retry-after": str(math.ceil(error.retry_seconds))}
        return JSONResponse({"detail": str(error)}, 429, headers)
    return JSONResponse({"detail": str(error)}, _STATUS_CODES[type(error)])


async def _handle_database_error(_: Request, error: Exception) -> Response:
    log.error("The database failed (%s). Check that its disk has free space.", error)
    return JSONResponse({"detail": "Database error. Retry the request."}, 503, {"retry-after": "5"})
