"""What to do first, in a workspace that has no run yet."""

from typing import Final

from orceval_nb.core.errors import listed
from orceval_nb.core.values import clip
from orceval_nb.results.run import Run

from .kit.controls import Box, HStack, Html, Stack, Widget, heading, set_visible
from .kit.panel import Panel
from .kit.rendering import render

_APP: Final = "def answer(text):\n    return bot(text)"


class Welcome(Stack):
    """The three steps to a first run, of which the next stands out, and the sample."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(classes="oe-welcome")
        self._panel = panel

    def refresh(self, wanted: bool) -> None:
        """Show the steps as they stand, if they are `wanted` and the workspace has no run."""
        ws, panel = self._panel.ws, self._panel
        wanted = wanted and ws.runs_pl.is_empty()
        set_visible(self, wanted)
        if not wanted:
            self.show()
            return
        datasets, flows = [str(each.name) for each in ws.datasets if each.enabled_count], list(ws.flows)
        turn = 1 if not datasets else 2 if not flows else 3

        def step(
            number: int, title: str, have: list[str], text: str, label: str, place: str, code: str = ""
        ) -> Stack:
            words = (f"You have {clip(listed(have), 120)}.", "") if have else (text, code)
            what = {"new": True} if place == "datasets" else {}
            button: Widget = panel.button(
                label, lambda: panel.go(place, **what), "primary" if number == turn else "plain"
            )
            button.disabled = place == "launch" and not datasets
            return Stack(render("shell.html", "step", number, have, title, *words), button, classes="oe-card")

        cases = "A spreadsheet, CSV or JSON file of inputs, with the answers that you expect."
        app = "Define it as a function in a cell, and give its name. A Temporal workflow works too."
        run = "A dry run grades every case, and runs no tool that is known to write."
        steps = Box(
            step(1, "Bring your cases", datasets, cases, "Add cases", "datasets"),
            step(2, "Bring your app", flows, app, "Choose your app", "launch", _APP),
            step(3, "Run it", [], run, "Set up the run", "launch"),
            classes="oe-form oe-steps",
        )
        sample = HStack(
            panel.button("Try the sample", self._try_sample),
            Html(
                "60 support tickets, sorted by a stand-in model. It needs no key, and prices are made up.",
                classes="oe-about oe-grow",
            ),
        )
        next_step = ("bring your cases, or try the sample", "bring your app", "run it")[turn - 1]
        self.show(heading("No runs yet", f"Next, {next_step}."), steps, sample)

    def _try_sample(self) -> None:
        def start() -> Run:
            from orceval_nb.samples import try_out

            return try_out(self._panel.ws, wait=False)

        self._panel.start("Starting", start, lambda run: self._panel.go("runs", run=run))
