"""What weakens an answer that rests on some runs, in words that need no training."""

from collections.abc import Callable, Collection, Sequence
from typing import Final

from orceval_nb.analysis.critical import retried_failures, unrun_critical, was_retried
from orceval_nb.analysis.observed import has_stand_in
from orceval_nb.analysis.summary import Summary
from orceval_nb.core.errors import listed
from orceval_nb.core.values import shown
from orceval_nb.core.wording import counted
from orceval_nb.store import StoredRun

_MOST_NAMED: Final = 4


def _is_dry(run: StoredRun) -> bool:
    return run.manifest.target is not None and not run.manifest.live


# A sentence, what it counts if anything, and how many of those a run has.
_CAVEATS: Final[tuple[tuple[str, str, Callable[[StoredRun, Summary], int]], ...]] = (
    ("Errors count as not passed", "error", lambda _, summary: summary.errors),
    ("Results that nothing checked count as not passed", "result", lambda _, summary: summary.unchecked),
    ("Errors were tried again, and only the last try counts", "", lambda run, _: was_retried(run)),
    ("Some passes had failed before a retry", "result", lambda run, _: len(retried_failures(run))),
    ("Stored outputs were graded again, not made anew", "", lambda run, _: run.manifest.kind == "regraded"),
    (
        "Only chosen cases were run",
        "case",
        lambda run, summary: summary.cases if run.manifest.case_ids else 0,
    ),
    ("A stand-in for a model answered, not a real one", "", lambda run, _: has_stand_in(run)),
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
    aside = ((name, run.reason_set_aside) for name, run, _ in runs)
    sentences = [
        f"{name} was set aside, and is no evidence: {shown(why, 200)}." for name, why in aside if why
    ]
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


def critical_doubts(name: str, run: StoredRun, named: Collection[str] = ()) -> list[str]:
    """The critical cases that a run did not try, but for those `named` already, or passed only on a retry."""
    found = {
        "did not run": [each for each in unrun_critical(run) if each not in named],
        "failed before passing on a retry": retried_failures(run)
        .filter("critical")["case_id"]
        .unique(maintain_order=True)
        .to_list(),
    }
    return [
        f"In {name}, {counted(len(ids), 'critical case')} {words}: {listed(ids)}."
        for words, ids in found.items()
        if ids
    ]
