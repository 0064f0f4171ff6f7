"""Which of the packages, variables and files that some code uses are its surroundings, and their keys."""

import contextlib
import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Final

from orceval_nb.functions import naming
from orceval_nb.functions.uses import ANY, Used

MOST_BYTES: Final = 20_000_000

_MOST_MATCHES: Final = 200
_SECRET_VARIABLE: Final = re.compile(
    r"(KEYS?|TOKEN|(?<!BY)PASS|PWD?|AUTH|SALT|DSN|(^|_)(PIN|PAT|JWT|BEARER))\d*(_(?!LIMIT|BUDGET|COUNT)|$)"
    r"|SECRET|PASS(WORD|WD|PHRASE|CODE)|AUTHORIZATION|CREDENTIAL|COOKIE|SIGNATURE|WEBHOOK|CONNECTION_STRING",
    re.IGNORECASE,
)
_OF_THE_MACHINE_OR_JOB: Final = re.compile(
    r"(PYTHON)?PATH|HOME|USER(NAME|PROFILE)?|LOGNAME|(HOST|COMPUTER|POD_)NAME|TE?MP(DIR)?|LANG|TERM|SHELL"
    r"|(LOCAL)?APPDATA|VIRTUAL_ENV|CI|(LC|XDG|CONDA|CI|RUNNER|PYTEST|JPY)_\w+|\w+_PROXY|(\w+_)?LOG_?LEVEL"
    r"|(\w+_)?(RUN|JOB|BUILD|SESSION|TRACE|REQUEST)_(ID|NUMBER|ATTEMPT)|GIT(HUB)?_(SHA|COMMIT|REF|ACTIONS)",
    re.IGNORECASE,
)
_TEXT_FILE: Final = re.compile(
    r"\.(txt|md|prompty?|j2|jinja2?|tmpl|ya?ml|toml|ini|cfg|jsonl?|[ct]sv|sql|xml|html)$", re.IGNORECASE
)
# By the last word of its name, since password_reset.md and cache_policy.txt may well be prompts.
_SECRET_LOG_OR_CACHE: Final = re.compile(
    r"(.*[-_.])?(logs?|caches?|secrets?|credentials?|creds|token|passwords?|api[-_]?keys?|service[-_]account)"
    r"([-_.]v?\d.*)?|keys?",
    re.IGNORECASE,
)

_owners: dict[str, list[str]] = {}


def packages(modules: Collection[str]) -> dict[str, set[str]]:
    """The key of each installed distribution that holds some of these modules, with their top packages."""
    modules = [each for each in modules if _is_of_a_library(each.partition(".")[0])]
    if new := [each for each in modules if not _owners.get(each)]:
        # packages_distributions() parses every record, which is slow, and cannot part google.genai from
        # google.protobuf.
        records = [(each, f"\n{each.read_text('RECORD')}") for each in metadata.distributions()]
        for module in new:
            path, owners = module.split("."), list[str]()
            while path and not owners:
                starts = [f"\n{'/'.join(path)}{end}" for end in "/."]
                owners = [each.name for each, record in records if any(s in record for s in starts)]
                path.pop()
            _owners[module] = owners
    found = defaultdict(set)
    for module in modules:
        for name in filter(None, _owners[module]):
            found[f"package {name}"].add(module.partition(".")[0])
    return found


def variables_and_files(read: Used, written: Used, workspace: Path) -> list[str]:
    """The keys of the settings and small text files that are read, and never written."""
    own = _text_files(written.paths)
    files = {file for path in _text_files(read.paths) - own for file in _matches(path)} - own
    return [
        *sorted(f"variable {name}" for name in read.variables - written.variables if _is_setting(name)),
        *sorted(f"file {_path_from(workspace, file)}" for file in files),
    ]


def _is_of_a_library(top: str) -> bool:
    if top in sys.stdlib_module_names or top == "orceval_nb":
        return False
    return top not in sys.modules or not naming.is_own(getattr(sys.modules[top], "__dict__", {}))


def _is_setting(name: str) -> bool:
    return name.isidentifier() and not (
        _SECRET_VARIABLE.search(name) or _OF_THE_MACHINE_OR_JOB.fullmatch(name)
    )


def _text_files(texts: Iterable[str]) -> set[str]:
    """Those texts that are paths of text files in a known place, made absolute."""
    paths = (text for text in texts if _TEXT_FILE.search(text) and "\0" not in text and text[0] != ANY)
    # Not resolved, so that a link which is pointed at another file shows.
    return {os.path.abspath(os.path.expanduser(path)) for path in paths}  # noqa: PTH100, PTH111


def _matches(pattern: str) -> Iterator[str]:
    files = glob.glob(glob.escape(pattern).replace(ANY, "*"))  # noqa: PTH207 # It is absolute.
    for file in files if len(files) <= _MOST_MATCHES else ():
        is_small = Path(file).is_file() and Path(file).stat().st_size <= MOST_BYTES / len(files)
        if is_small and not _SECRET_LOG_OR_CACHE.fullmatch(Path(file).stem):
            yield file


def _path_from(workspace: Path, file: str) -> str:
    with contextlib.suppress(ValueError):  # It is on another drive.
        file = os.path.relpath(file, workspace)
    return Path(file).as_posix()
