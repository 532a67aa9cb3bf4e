"""Parsing and validation of a catalog file. Errors name the file and the key path."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from geoliv.config.datasets import UNION_TAGS, CatalogEntry
from geoliv.config.fields import Section
from geoliv.core.errors import CatalogError, format_list, suggest_match

DEFAULT_CATALOG = "data_catalog.yaml"
MAX_CATALOG_BYTES = 1_000_000
MAX_NESTING_DEPTH, MAX_NODE_COUNT = 20, 100_000


class Catalog(Section):
    """The top level of a catalog file.

    Entries are validated on selection, so that an incomplete one doesn't invalidate the others.
    """

    datasets: Annotated[dict[str, Any], Field(min_length=1)]
    default: str | None = None


class _StrictLoader(yaml.SafeLoader):
    """Rejects oversized documents, and duplicate keys, which PyYAML would silently overwrite."""

    def construct_document(self, node: yaml.Node) -> Any:
        # With aliases, a short file can expand exponentially or contain a cycle.
        level, node_count = [node], 0
        for _ in range(MAX_NESTING_DEPTH):
            children = chain.from_iterable(map(_get_children, level))
            level = list(islice(children, MAX_NODE_COUNT + 1))
            node_count += len(level)
        if level or node_count > MAX_NODE_COUNT:
            raise RecursionError
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            if (key := str(key_node.value).lower()) in seen_keys:
                message = f"the key {key!r} is given twice"
                raise yaml.MarkedYAMLError(problem=message, problem_mark=key_node.start_mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def _get_children(node: yaml.Node) -> Iterable[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return chain.from_iterable(node.value)
    return node.value if isinstance(node, yaml.SequenceNode) else ()


def read_dataset(catalog: Path, name: str | None = None) -> tuple[str, CatalogEntry]:
    """Read and validate one dataset of a catalog.

    Parameters
    ----------
    catalog
        The path of the YAML file. Relative paths in it are resolved against its directory.
    name
        The dataset's name, case-insensitive. None selects the catalog's ``default``, or its only
        dataset.

    Returns
    -------
    tuple
        The name as the catalog spells it, and the entry.

    Raises
    ------
    CatalogError
        If the file is missing or invalid, or ``name`` selects no dataset.
    """
    content = validate_section(Catalog, parse_yaml(catalog), catalog, ())
    names = list(content.datasets)
    name = name or content.default or (names[0] if len(names) == 1 else None)
    if name is None:
        raise CatalogError(f"{catalog} has no default dataset. Name one of: {format_list(names)}.")
    name = next((other for other in names if other.casefold() == name.casefold()), name)
    if name not in names:
        raise CatalogError(f"{catalog} has no dataset {name!r}. {suggest_match(name, names)}")
    return name, validate_section(CatalogEntry, content.datasets[name], catalog, (name,))


def replace_fields[S: BaseModel](section: S, **values: Any) -> S:
    """Return a copy of ``section`` with ``values``; raise `CatalogError` if one is invalid."""
    return validate_section(type(section), dict(section) | values, Path("The command line"), ())


def parse_yaml(path: Path) -> Any:
    """Parse the YAML file at ``path``.

    Raises
    ------
    CatalogError
        If the file is missing, malformed or over a size limit, or has a duplicate key.
    """
    if not path.is_file():
        raise CatalogError(
            f"There is no catalog at {path}. Pass its path with --catalog, or create one with "
            "`geoliv init DIR`."
        )
    remedy = "Check that the path is that of a catalog."
    if path.stat().st_size > MAX_CATALOG_BYTES:
        raise CatalogError(f"{path} is over {MAX_CATALOG_BYTES:,} bytes. {remedy}")
    try:
        with path.open("rb") as file:
            return yaml.load(file, _StrictLoader)
    except RecursionError:
        raise CatalogError(
            f"{path} has over {MAX_NESTING_DEPTH} levels of nesting or {MAX_NODE_COUNT:,} values. "
            f"{remedy}"
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise CatalogError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Save it as UTF-8, "
            "indent with spaces, and write Windows paths unquoted or in single quotes."
        ) from error


def validate_section[S: BaseModel](
    section_type: type[S], raw_section: Any, source_path: Path, key_path: tuple[str, ...]
) -> S:
    """Validate parsed YAML against a schema.

    Parameters
    ----------
    section_type
        The pydantic model to build.
    raw_section
        The parsed mapping.
    source_path
        The file that contains it. Relative paths are resolved against its directory.
    key_path
        The keys that lead to ``raw_section`` in that file, for the error message.

    Raises
    ------
    CatalogError
        With the key path and the message of the first validation error.
    """
    try:
        return section_type.model_validate(raw_section, context=source_path.absolute().parent)
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = (str(key) for key in (*key_path, *first_error["loc"]) if key not in UNION_TAGS)
        message = first_error["msg"].removeprefix("Value error, ")
        raise CatalogError(
            f"{source_path}, at {'.'.join(keys) or 'top level'}: {message}"
        ) from None
