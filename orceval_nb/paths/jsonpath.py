"""Finding values by JSONPath."""

import functools
import re
from collections.abc import Iterable

from orceval_nb.core.values import Json, dumps
from orceval_nb.paths.json_text import json_in

Location = tuple[str | int, ...]
"""The keys and indexes that lead from a value to one of its parts."""

_PLAIN_KEY = re.compile(r"[^\W\d]\w*")


class Path:
    """A parsed JSONPath. Text that holds JSON is entered as if it were that JSON."""

    def __init__(self, text: str) -> None:
        # Most runs have no path, and jsonpath-ng takes time to load.
        from orceval_nb.paths.syntax import read_path

        self.text = text
        self._query = read_path(text, json_in)
        self.singular = self._query.singular
        """Whether there can be one match at most."""
        self.first_key = self._query.first_key

    def find(self, value: Json) -> list[Json]:
        """Every match, in order."""
        return [match.value for match in self._query.matches(value)]

    def per_item(self, value: Json) -> list[Json]:
        """Every match, with None in the place of a listed item that lacks the rest of the path."""
        return self._query.per_item(value)

    def locations(self, value: Json) -> list[Location]:
        """Where the matches are."""
        return self._query.locations(value)


@functools.lru_cache(maxsize=4096)
def parse_path(text: str) -> Path:
    """The path, parsed once, or an Error that points at the fault."""
    return Path(text)


def path_to(location: Iterable[str | int]) -> str:
    """The JSONPath of exactly this location."""
    return "$" + "".join(
        f".{part}" if isinstance(part, str) and _PLAIN_KEY.fullmatch(part) else f"[{dumps(part)}]"
        for part in location
    )
