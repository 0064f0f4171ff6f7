"""What leads a comparison whatever its statistics say: critical cases, and what confirmations found."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final, NamedTuple

import polars as pl

from orceval_nb.analysis.compare.confirmation import OUTCOMES, Reruns, settle, stored_reruns
from orceval_nb.analysis.compare.side_by_side import SideBySide
from orceval_nb.core.errors import listed
from orceval_nb.core.wording import counted

_FOUND: Final = {
    "regressed": "really regressed",
    "improved": "really improved",
    "noise": "changed only by chance",
    "unsettled": "could not be settled",
}


class Confirmed(NamedTuple):
    """One confirmation, and each changed case's outcome in it."""

    reruns: Reruns
    cases: pl.DataFrame
    is_finished: bool


class Headline(SideBySide):
    """The findings of a comparison that are about single cases, and so need no overall verdict."""

    @cached_property
    def _confirmed(self) -> dict[str, Confirmed]:
        return {}

    def confirmed(self) -> list[Confirmed]:
        """What each stored confirmation of these two runs has found so far, oldest first."""
        found = []
        for reruns in stored_reruns(self.candidate, self.baseline):
            key = reruns.candidate.manifest.id
            known = self._confirmed.get(key)
            if known is None or not known.is_finished:
                # First, or it could end in between and partial counts pass for final.
                is_finished = all(run.status == "done" for run in reruns.runs)
                known = self._confirmed[key] = Confirmed(reruns, settle(self, *reruns.runs), is_finished)
            found.append(known)
        return found

    def critical_falls(self) -> dict[str, list[str]]:
        """The ids in `critical_regressed`, under a title such as "2 critical cases regressed"."""
        if not self.critical_regressed:
            return {}
        cases, falls = self.counted_table.filter(pl.col("case_id").is_in(self.critical_regressed)), {}
        for change, words in {"regressed": "regressed", "unknown": "errored, and may have regressed"}.items():
            if ids := cases.filter(change=change)["case_id"].to_list():
                falls[f"{counted(len(ids), 'critical case')} {words}"] = ids
        return falls

    def critical_in_words(self) -> str:
        """Which critical cases regressed or may have, or nothing if none did."""
        return " ".join(f"{said}: {listed(ids)}." for said, ids in self.critical_falls().items())

    def leading_sentences(self) -> list[str]:
        """The regressed critical cases, and then each confirmation, in words."""
        found = self.confirmed()
        names = [f"Confirmation {n}" for n in range(1, len(found) + 1)] if found[1:] else ["A confirmation"]
        return list(filter(None, [self.critical_in_words(), *map(_in_words, names, found)]))


def standing_outcomes(found: Sequence[Confirmed]) -> dict[str, str]:
    """Each changed case's outcome over all confirmations. None of them undoes a confirmed regression."""
    seen: dict[str, set[str]] = {}
    for each in found:
        for case_id, outcome in each.cases.select("case_id", "outcome").rows():
            seen.setdefault(case_id, set()).update({outcome} - {"unsettled"})
    return {
        case_id: "regressed" if "regressed" in settled else min(settled) if len(settled) == 1 else "unsettled"
        for case_id, settled in seen.items()
    }


def _in_words(name: str, found: Confirmed) -> str:
    rerun = found.cases.filter(pl.col("case_id").is_in(found.reruns.candidate.manifest.case_ids or []))
    parts = []
    for outcome in OUTCOMES:
        if len(cases := rerun.filter(outcome=outcome)):
            now, before = (
                f"{cases[f'{side}passed'].sum():,} of {cases[f'{side}repeats'].sum():,}"
                for side in ("", "baseline_")
            )
            parts.append(f"{len(cases):,} {_FOUND[outcome]} ({now} tries passed, against {before} before)")
    text = f"{name} reran {counted(len(rerun), 'changed case')}"
    text += "" if found.is_finished else ", but has not finished. So far"
    text += f": {'; '.join(parts)}." if parts else "."
    if found.reruns.baseline is None:
        text += " The baseline could not be rerun, so its stored results stood in."
    if drifted := int(rerun["baseline_drifted"].sum()):
        text += f" The baseline no longer reproduces its own results on {counted(drifted, 'case')}."
    return text
