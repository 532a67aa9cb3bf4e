"""The settings file: questions, consent text, sampling policy and rate limits."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, StringConstraints

from geoliv.config.catalog import parse_yaml, validate_section
from geoliv.config.fields import Section
from geoliv.core.errors import InputError

Language = Literal["en", "nl", "es"]


def _normalise_wording(value: Any) -> Any:
    # The page falls back to the first language, so a plain string applies to all languages.
    return {"en": value} if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]
Wording = Annotated[dict[Language, Text], BeforeValidator(_normalise_wording), Field(min_length=1)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]

# The Dutch and Spanish texts are model-written.
_DEFAULT_QUESTIONS: dict[str, dict[Language, str]] = {
    "safety": {
        "en": "Which place looks safer?",
        "nl": "Welke plek ziet er veiliger uit?",
        "es": "¿Qué lugar parece más seguro?",
    }
}
_DEFAULT_CONSENT: dict[Language, str] = {
    "en": "You will compare pairs of street photos. We keep your answers and their times under a "
    "random number, for research. We keep no name and no IP address. You can stop at any time.",
    "nl": "U vergelijkt steeds twee straatfoto's. We bewaren uw antwoorden en hun tijdstip onder "
    "een willekeurig nummer, voor onderzoek. We bewaren geen naam en geen IP-adres. U kunt op elk "
    "moment stoppen.",
    "es": "Va a comparar pares de fotos de calles. Guardamos sus respuestas y su hora con un "
    "número aleatorio, con fines de investigación. No guardamos su nombre ni su dirección IP. "
    "Puede parar cuando quiera.",
}


class RateLimits(Section):
    """Sustained request rates. The per-address defaults allow a few classrooms behind one NAT."""

    voter_per_second: PositiveFloat = 5
    address_per_second: PositiveFloat = 300
    new_voters_per_hour: PositiveFloat = 600


class Settings(Section):
    """The validated content of a settings file."""

    questions: Annotated[dict[Name, Wording], Field(min_length=1, max_length=20)] = (
        _DEFAULT_QUESTIONS
    )
    consent: Wording = _DEFAULT_CONSENT
    nearby_m: Annotated[float, Field(ge=0)] = 50
    votes_per_photo: PositiveInt = 12
    votes_per_round: PositiveInt = 25
    too_fast_seconds: Annotated[float, Field(ge=0)] = 0.7
    limits: RateLimits = RateLimits()


def read_settings(path: Path) -> Settings:
    """Read and validate the YAML file at ``path``, or raise `InputError` or `CatalogError`."""
    if not path.is_file():
        raise InputError(f"The settings file {path} does not exist. Correct or omit --settings.")
    return validate_section(Settings, parse_yaml(path), path, ())
