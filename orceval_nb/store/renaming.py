"""An evaluation's new name. No file of a run is rewritten, so moving its folder is the only step."""

from pathlib import Path

from msgspec import structs

from orceval_nb.core.files import writing
from orceval_nb.store.files import read_json, slug, write_json
from orceval_nb.store.manifest import Manifest

_NAMES = "names.json"


def names_of(evaluation: Path) -> list[str]:
    """All the names that an evaluation's folder has been given, or none if it was never renamed."""
    return read_json(evaluation / _NAMES, list[str]) if (evaluation / _NAMES).exists() else []


def move(evaluation: Path, name: str, new_name: str) -> None:
    """Rename an evaluation's folder."""
    write_json(evaluation / _NAMES, list(dict.fromkeys([*names_of(evaluation), name, new_name])))
    with writing(evaluation):
        evaluation.rename(evaluation.with_name(slug(new_name)))


def as_named_now(manifest: Manifest, run: Path, names: list[str]) -> Manifest:
    """The manifest of the run in a folder, with the name that its evaluation has now, among its `names`."""
    name = next((each for each in names if slug(each) == run.parent.name), None)
    return manifest if name is None else structs.replace(manifest, name=name)
