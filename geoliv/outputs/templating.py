"""Rendering of the HTML and XML templates, with autoescaping."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_ILLEGAL_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
"""XML 1.0 forbids these even as character references."""


def render_template(template_name: str, **context: Any) -> bytes:
    """Render ``templates/<template_name>`` with the variables in ``context``, as UTF-8."""
    text = _get_environment().get_template(template_name).render(context)
    return _ILLEGAL_XML_CHARACTERS.sub(" ", text).encode()


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader("geoliv.outputs"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
