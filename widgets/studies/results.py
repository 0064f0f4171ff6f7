"""What a study found: its recommendation, choices, parameters, cases and questions."""

from typing import TYPE_CHECKING, Final

import ipywidgets

from orceval_nb.studies.charts import param_charts
from orceval_nb.studies.display import case_grid, grid_key, study_answers
from orceval_nb.targets import Flow
from orceval_nb.views.blocks import Chips
from orceval_nb.views.charts import frontier_chart
from orceval_nb.views.pages.opening import Opening, without_python

from ..kit.chart import Chart
from ..kit.clickable import Tabs
from ..kit.controls import HStack, Html, Stack, empty_state, offer, set_visible
from ..kit.notice import WayOn
from ..kit.panel import Panel

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.studies.analysis import StudyAnalysis
    from orceval_nb.studies.study import Study

_FEW_CASES: Final = 12
_MOST_CASES: Final = 200


class StudyResults(Stack):
    """The study that `draw` was last given. `chart` is its frontier, and `sweeps` charts its parameters."""

    _analysis: "StudyAnalysis"
    _recommended: "Run | None"

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._study: Study | None = None
        self._runs: dict[str, Run] = {}
        self._top, self._table, self._grid, self._answers = Html(), Html(classes="oe-choices"), Html(), Html()
        self.chart, self.sweeps = Chart(panel.guarded(self._open_run)), Stack()
        self.run = ipywidgets.Dropdown(description="Choice").add_class("oe-grow")
        runs = HStack(self.run, panel.button("Open its run", lambda: self._open_run(self.run.value)))
        self._more = panel.button("Show more cases", lambda: self._show_grid(_MOST_CASES))
        self._tabs = {
            "choices": Stack(self._table, self.chart, runs),
            "parameters": self.sweeps,
            "cases": Stack(self._grid, self._more, classes="oe-grid"),
            "questions": Stack(self._answers),
        }
        self.tabs = Tabs({}, self._show_tab)
        self._publish = HStack(
            panel.button("Publish", self._publish_choice, "primary", "Make it the flow's next version")
        )
        super().__init__(self._top, self._publish, self.tabs, *self._tabs.values())

    def draw(self, study: "Study") -> None:
        """Show a study that is not running."""
        if study is not self._study:
            self._study, self.tabs.selected = study, None
        page = study.page()
        self._analysis = analysis = page.study
        self._runs = {choice.label: run for choice, run in zip(analysis.choices, study.runs, strict=True)}
        self._recommended = run = study.recommendation.run
        set_visible(self._publish, run and isinstance(run.target, Flow))
        opening = Opening(page)
        header = opening.header
        labels = [*header.labels, *filter(None, [header.aside])]
        self._top.show(Chips({header.subtitle.capitalize(): labels}), *opening.banners)
        self._table.show(*opening.figures)
        self.chart.show(frontier_chart(analysis))
        self._answers.show(*without_python([study_answers(analysis)]))
        offer(self.run, {label: label for label in self._runs})
        self._show_grid(_FEW_CASES)
        self.sweeps.show()
        absent = {"parameters": not analysis.params[analysis.baseline], "questions": not analysis.answers}
        self.tabs.fill({name: name.capitalize() for name in self._tabs if not absent.get(name)})
        self.tabs.pick(self.tabs.selected if self.tabs.selected in self.tabs.labels else "choices")

    def _show_grid(self, most: int) -> None:
        grid = case_grid(self._analysis, most)
        self._grid.show(
            grid or empty_state("Every choice passed every case that it ran"),
            grid and grid_key(self._analysis),
        )
        set_visible(self._more, grid and len(grid.rows) == most == _FEW_CASES)

    def _show_tab(self, chosen: str) -> None:
        for name, part in self._tabs.items():
            set_visible(part, name == chosen)
        if chosen == "parameters" and not self.sweeps.children:
            figures = param_charts(self._analysis)
            self.sweeps.show(*(Chart(self._panel.guarded(self._open_run)) for _ in figures))
            for chart, figure in zip(self.sweeps.children, figures, strict=True):
                chart.show(figure)

    def _open_run(self, label: str) -> None:
        self._panel.go("runs", run=self._runs[label])

    def _publish_choice(self) -> None:
        panel, run = self._panel, self._recommended
        assert run is not None

        def told(flow: Flow) -> None:
            launch = WayOn(
                "Run it", lambda: panel.go("launch", run=run, flow=flow.name, version=flow.version)
            )
            text = "Run that version to take it to a gate."
            panel.tell(
                "good", f"Published {flow.name} v{flow.version}", text, launch if run.dataset_name else None
            )

        panel.start("Publishing", run.publish, told)
