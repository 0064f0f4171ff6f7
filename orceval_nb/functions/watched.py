"""Which of the packages, variables and files that some code uses are its surroundings, and their keys."""

import glob
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Final

from orceval_nb.functions import naming
from orceval_nb.functions.checkouts import path_from
from orceval_nb.functions.expressions import ANY, EVERY
from orceval_nb.functions.uses import Used

MOST_BYTES: Final = 20_000_000
IN_CHECKOUT: Final = "./"
"""Begins a path that is from the checkout, and not from the workspace."""

_MOST_MATCHES: Final = 200
_MOST_LISTED: Final = 20_000
_SECRET_VARIABLE: Final = re.compile(
    r"(KEYS?|TOKEN|(?<!BY)PASS|PWD?|AUTH|SALT|DSN|(^|_)(PIN|PAT|JWT|BEARER))\d*(_(?!LIMIT|BUDGET|COUNT)|$)"
    r"|SECRET|PASS(WORD|WD|PHRASE|CODE)|AUTHORIZATION|CREDENTIAL|COOKIE|SIGNATURE|WEBHOOK|CONNECTION_STRING",
    re.IGNORECASE,
)
# Such as FIRST_PASS_MODEL and AUTH_MODE.
_SURELY_A_SETTING: Final = re.compile(r"_(MODEL?|PROMPT|TEMPERATURE|LENGTH|SIZE|ENABLED)$", re.IGNORECASE)
_OF_THE_MACHINE_OR_JOB: Final = re.compile(
    r"(PYTHON)?PATH|HOME|USER(NAME|PROFILE)?|LOGNAME|(HOST|COMPUTER|POD_)NAME|TE?MP(DIR)?|LANG|TERM|SHELL"
    r"|(LOCAL)?APPDATA|VIRTUAL_ENV|CI|(LC|XDG|CONDA|CI|RUNNER|PYTEST|JPY)_\w+|(HTTPS?|ALL|NO)_PROXY"
    r"|(\w+_)?(LOGS?_?(LEVEL|FILE|DIR|PATH)|(CACHE|TE?MP)_(DIR|PATH))"
    r"|(\w+_)?(RUN|JOB|BUILD|SESSION|TRACE|REQUEST)_(ID|NUMBER|ATTEMPT)"
    r"|GIT(HUB)?_(SHA|COMMIT|REF(_NAME)?|ACTIONS|JOB|WORKSPACE|OUTPUT|STEP_SUMMARY)",
    re.IGNORECASE,
)
_PROSE: Final = r"mdx?|rst|prompty?|j2|jinja2?|tm?pl|mustache|hbs"
_TEXT_FILE: Final = re.compile(
    rf"\.({_PROSE}|txt|ya?ml|toml|ini|cfg|jsonl?|[ct]sv|sql|xml|html)$", re.IGNORECASE
)
_DOCUMENT: Final = re.compile(r"\.(pdf|docx|pptx)$", re.IGNORECASE)
_FOLDER_OF_SUCH: Final = re.compile(r"\.?(logs|cache|secrets)", re.IGNORECASE)
# By the last word of its name, since password_reset.txt and cache_policy.txt may well be prompts.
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


def variables_and_files(read: Used, written: Used, workspace: Path, checkout: Path) -> list[str]:
    """The keys of the settings, small text files and listings of files that are read, and never written."""
    own = _absolute(written.paths)
    files = set()
    for path in _absolute(p for p in read.paths if _TEXT_FILE.search(p) or EVERY in p) - own:
        if EVERY in path and ANY not in path and not any(_may_list(path, each) for each in own):
            files.add(path)
        found = set(_small_texts(path, workspace))
        # One that is read by name is kept, even if a name that is made up for writing might match it.
        is_named = Path(path).stem.strip(ANY + EVERY)
        files |= found - own if is_named or not found else found.difference(*map(_matches, own))
    return [
        *sorted(f"variable {name}" for name in read.variables - written.variables if _is_setting(name)),
        *sorted(f"file {_stored_path(Path(file), workspace, checkout)}" for file in files),
    ]


def listing(pattern: str, workspace: Path) -> list[tuple[str, int]]:
    """The texts and documents that a pattern lists, with the size of each whose content is not watched."""
    found = (
        file for file in _outside(workspace, pattern) if _TEXT_FILE.search(file) or _DOCUMENT.search(file)
    )
    watched, folder = set(_small_texts(pattern, workspace)), _folder_of(pattern)
    return [
        (Path(file.removeprefix(folder)).as_posix(), 0 if file in watched else Path(file).stat().st_size)
        for file in sorted(itertools.islice(found, _MOST_LISTED))
        if Path(file).is_file() and not _is_left_out(Path(file))
    ]


def _may_list(pattern: str, path: str) -> bool:
    return path.startswith(_folder_of(pattern)) and path.endswith((ANY, pattern.rpartition(EVERY)[2]))


def _folder_of(pattern: str) -> str:
    return pattern[: pattern.rfind(os.sep, 0, pattern.index(EVERY)) + 1]


def _is_of_a_library(top: str) -> bool:
    if top in sys.stdlib_module_names or top == "orceval_nb":
        return False
    return top not in sys.modules or not naming.is_own(getattr(sys.modules[top], "__dict__", {}))


def _is_setting(name: str) -> bool:
    is_secret = _SECRET_VARIABLE.search(name) and not _SURELY_A_SETTING.search(name)
    return name.isidentifier() and not (is_secret or _OF_THE_MACHINE_OR_JOB.fullmatch(name))


def _absolute(texts: Iterable[str]) -> set[str]:
    """Those texts that could be paths in a known place, made absolute."""
    paths = (text for text in texts if text and "\0" not in text and "\n" not in text and text[0] != ANY)
    # Not resolved, so that a link which is pointed at another file shows.
    return {os.path.abspath(os.path.expanduser(path)) for path in paths}  # noqa: PTH100, PTH111


def _matches(pattern: str) -> Iterator[str]:
    pattern = re.sub(f"{ANY}+", "*", glob.escape(pattern)).replace(EVERY, "*")
    return glob.iglob(pattern, recursive=True)  # noqa: PTH207 # It is absolute.


def _outside(workspace: Path, pattern: str) -> Iterator[str]:
    ours = f"{workspace}{os.sep}"  # A listing of the whole project would find its results.
    return (file for file in _matches(pattern) if pattern.startswith(ours) or not file.startswith(ours))


def _small_texts(pattern: str, workspace: Path) -> Iterator[str]:
    found = filter(_TEXT_FILE.search, _outside(workspace, pattern))
    files = list(itertools.islice(found, _MOST_MATCHES + 1))
    for file in map(Path, files if len(files) <= _MOST_MATCHES else ()):
        if file.is_file() and file.stat().st_size <= MOST_BYTES / len(files) and not _is_left_out(file):
            yield str(file)


def _is_left_out(file: Path) -> bool:
    is_such = _SECRET_LOG_OR_CACHE.fullmatch(file.stem) or _FOLDER_OF_SUCH.fullmatch(file.parent.name)
    return bool(is_such) and not re.fullmatch(_PROSE, file.suffix[1:])


def _stored_path(file: Path, workspace: Path, checkout: Path) -> str:
    # A workspace that is kept outside the checkout may serve several, as in CI.
    if file.is_relative_to(checkout) and not workspace.is_relative_to(checkout):
        return IN_CHECKOUT + path_from(checkout, file)
    return path_from(workspace, file)
