"""What weakens an answer that rests on some runs, in words that need no training."""

from collections.abc import Callable, Sequence
from typing import Final

from orceval_nb.analysis.summary import Summary
from orceval_nb.core.wording import counted
from orceval_nb.store import StoredRun
from orceval_nb.targets import target_from_spec

_MOST_NAMED: Final = 4


def _is_dry(run: StoredRun) -> bool:
    return run.manifest.target is not None and not run.manifest.live


def _has_stand_in(run: StoredRun) -> bool:
    models = target_from_spec(run.manifest.target).models() if run.manifest.target else {}
    return any(model.startswith("stand-in/") for model in models.values())


# A sentence, what it counts if anything, and how many of those a run has.
_CAVEATS: Final[tuple[tuple[str, str, Callable[[StoredRun, Summary], int]], ...]] = (
    ("Errors count as not passed", "error", lambda _, summary: summary.errors),
    ("Results that nothing checked count as not passed", "result", lambda _, summary: summary.unchecked),
    ("Errors were tried again, and only the last try counts", "", lambda run, _: run.manifest.retried),
    ("Only chosen cases were run", "case", lambda run, _: len(run.manifest.case_ids or ())),
    ("A stand-in for a model answered, not a real one", "", lambda run, _: _has_stand_in(run)),
    ("It was a dry run, not a live one", "", lambda run, summary: _is_dry(run) and not summary.stand_ins),
    (
        "It was a dry run, in which recordings or samples answered for real tools",
        "answer",
        lambda _, summary: summary.stand_ins,
    ),
    (
        "Stored model answers were reused, and are no fresh evidence",
        "answer",
        lambda _, summary: summary.reused_calls,
    ),
    ("The full cost is unknown", "unpriced result", lambda _, summary: summary.unknown_cost_rows),
    ("The cost of judging is unknown", "", lambda _, each: bool(each.judged) and each.judge_cost_usd is None),
)


def run_caveats(runs: Sequence[tuple[str, StoredRun, Summary]]) -> list[str]:
    """A sentence for each kind of weakness in these named runs. Their own banners say what is unfinished."""
    sentences = []
    for sentence, noun, how_many in _CAVEATS:
        found = [(name, count) for name, run, summary in runs if (count := how_many(run, summary))]
        places = [
            f"{counted(count, noun)} in {name}" if noun else name for name, count in found[:_MOST_NAMED]
        ]
        if found[_MOST_NAMED:]:
            places.append(counted(len(found) - _MOST_NAMED, "more run"))
        if not noun and len(found) == len(runs):
            sentences.append(f"{sentence}.")
        elif found:
            sentences.append(f"{sentence}: {'; '.join(places)}.")
    return sentences
