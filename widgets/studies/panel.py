"""Studies of models, parameters and prompts: start one, follow it, and read what it found."""

from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.studies.stored_study import StoredStudy
from orceval_nb.views.blocks import Banner, Header

from ..kit.controls import HStack, Html, Stack, empty_state, heading, offer, set_visible
from ..kit.export import Export
from ..kit.naming import RenameDelete
from ..kit.notice import message_of
from ..kit.panel import Panel
from .controls import StudyControls
from .form import StudyForm
from .improve import ImproveForm
from .results import StudyResults

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_ABOUT: Final = "A study runs one dataset under several models or settings, and recommends one."


class StudiesPanel(Panel):
    """Launch and read studies. `study` is the one that is open, and `form` and `improver` start one."""

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.study: StoredStudy | None = None
        self.form: StudyForm | None = None
        self.improver: ImproveForm | None = None
        self._listing = False
        self.choice = self.watch(ipywidgets.Dropdown(description="Study"), self._chosen)
        self.controls, self.results = StudyControls(self, self._chosen), StudyResults(self)
        self.budget, self.tabs, self.chart = (
            self.controls.budget.amount,
            self.results.tabs,
            self.results.chart,
        )
        self.export = Export(self, lambda path: self._open.report(path), lambda: f"{self._open.name} study")
        self.naming = RenameDelete(
            self,
            "study",
            lambda: self._open.name,
            rename=lambda _, name: self.visit(self._open.rename(name)),
            delete=self._delete,
            consequence="This version of it goes, with all of its runs. That cannot be undone.",
        )
        self._title, self._fault = Html(classes="oe-grow oe-titled"), Html()
        self._none = Html(empty_state("No studies yet", _ABOUT))
        bar = HStack(
            Html(heading("Studies"), classes="oe-grow oe-titled"),
            self.choice,
            self.button("Improve a prompt", self._improve),
            self.button("New study", self._new, "primary"),
            classes="oe-filters",
        )
        self._one = Stack(
            HStack(self._title, self.naming, self.export), self._fault, self.controls, self.results
        )
        self._overview, self._forms = Stack(bar, self._none, self._one), Stack()
        back = HStack(self.button("← Studies", lambda: self._show_form(None), "quiet"), classes="oe-trail")
        self._page = Stack(back, self._forms)
        self.body.show(self._overview, self._page)
        self._show_form(None)
        self.guarded(self.refresh)()

    @property
    def _open(self) -> StoredStudy:
        assert self.study is not None
        return self.study

    def refresh(self) -> None:
        """Read the studies again, and the open one's figures."""
        self._list()
        if self._shown:
            self._shown.refresh()

    def back_to_list(self) -> None:
        """Open the latest study that is left, if any."""
        self.study = None
        self._list()

    def visit(
        self,
        study: str | StoredStudy | None = None,
        version: int | None = None,
        improve: "Run | None" = None,
        **_: Any,
    ) -> None:
        """Open a study, by default the latest of its name, or the form to `improve` a run's prompt."""
        if improve is not None:
            self._improve().visit(improve)
        elif study is not None:
            self.study = self.ws.open_study(study, version) if isinstance(study, str) else study
            self._show_form(None)
            self._list((self.study.name, self.study.version))

    def _list(self, chosen: object = None) -> None:
        keys = self.ws.studies_pl.reverse()["study", "version"].rows()
        self._listing = True
        try:
            offer(self.choice, {f"{name} v{version}": (name, version) for name, version in keys}, chosen)
        finally:
            self._listing = False
        set_visible(self.choice, keys)
        set_visible(self._one, keys)
        set_visible(self._none, not keys)
        self._chosen()

    def _chosen(self) -> None:
        if self._listing:
            return
        key = self.choice.value
        if self.study is None or key != (self.study.name, self.study.version):
            self.study = key and self.ws.open_study(*key)
        self.select(study=self.study)
        if self._draw():
            self.follow(self._draw)

    def _draw(self) -> bool:
        if (study := self.study) is None:
            return False
        self._title.show(Header(study.name, f"v{study.version}"))
        self._fault.show()
        for part in (self.controls, self.results, self.export):
            set_visible(part, False)
        try:
            is_running = self.controls.draw(study)
            if not is_running:
                self.results.draw(study)
        except Error as fault:  # Some of its runs were deleted.
            self._fault.show(Banner("warn", "Its results cannot be shown", message_of(fault)))
            return False
        set_visible(self.results, not is_running)
        set_visible(self.export, not is_running)
        return is_running

    def _delete(self, _: str) -> None:
        self._open.delete()
        self.select()
        self.back_to_list()

    def _new(self) -> None:
        self.form = self.form or self.adopt(StudyForm(self.ws, self.guarded(self.visit)))
        self._show_form(self.form)

    def _improve(self) -> ImproveForm:
        self.improver = self.improver or self.adopt(ImproveForm(self.ws, self.guarded(self.visit)))
        self._show_form(self.improver)
        return self.improver

    def _show_form(self, shown: Panel | None) -> None:
        if shown and shown in self._forms.children:
            shown.refresh()
        self._shown = shown
        self._forms.show(self.form, self.improver)
        for form in self._forms.children:
            set_visible(form, form is shown)
        set_visible(self._page, shown)
        set_visible(self._overview, not shown)
