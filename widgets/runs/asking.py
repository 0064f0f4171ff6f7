"""Starting more work on a run: at once if it is dry and free, and else once the user agrees."""

from collections.abc import Callable

from orceval_nb.results.reruns import Rerun, Started

from ..kit.panel import LIVE_WARNING, Panel


def start_rerun(
    panel: Panel,
    prepare: Callable[[], Rerun[Started]],
    then: Callable[[Started], object],
    *,
    always_ask: bool = False,
) -> None:
    """Start what `prepare` lists, and give `then` the work that has begun."""

    def begin(rerun: Rerun[Started]) -> None:
        panel.start("Starting", rerun.start, then)

    first = prepare()
    if not (first.live or first.paid or always_ask):
        begin(first)
        return
    unused = [first]
    panel.confirm_plan(
        f"Run {first.what}{' live' * first.live}?",
        lambda: unused.pop() if unused else prepare(),
        lambda rerun: rerun.lines,
        begin,
        text=LIVE_WARNING if first.live else "Model calls are paid for.",
        label="Yes, run live" if first.live else "Yes, run",
    )
