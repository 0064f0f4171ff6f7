"""The part of the launcher that prices a model, which a budget or a gate's ceiling needs."""

from typing import TYPE_CHECKING

import ipywidgets

from orceval_nb.core.errors import Error

from ..kit.controls import Box, HStack, Stack, dollars, field, set_visible
from ..kit.inputs import OnChange

if TYPE_CHECKING:
    from ..kit.panel import Panel


class PriceForm(Stack):
    """A button that unfolds a form for `ws.prices.set`."""

    def __init__(self, panel: "Panel", on_change: OnChange) -> None:
        self._panel, self._on_change = panel, on_change
        self.model = ipywidgets.Combobox(placeholder="openai/my-model")
        self.input, self.output = ipywidgets.Text(), ipywidgets.Text()
        inputs = (
            field("Model to price", self.model),
            field("$ per million tokens in", self.input),
            field("$ per million tokens out", self.output),
        )
        buttons = panel.button("Save the price", self._save), panel.button("Leave it", self._fold, "quiet")
        self._form = Stack(Box(*inputs, classes="oe-form"), HStack(*buttons))
        self._opener = HStack(panel.button("Set a model's price", lambda: self._fold(False), "quiet"))
        super().__init__(self._opener, self._form)
        self._fold()

    def _fold(self, folded: bool = True) -> None:
        self.model.options = [] if folded else sorted(self._panel.ws.prices.current())
        set_visible(self._opener, folded)
        set_visible(self._form, not folded)

    def _save(self) -> None:
        model, input, output = self.model.value.strip(), dollars(self.input), dollars(self.output)
        if input is None or output is None:
            raise Error("Give a price for the tokens in and for the tokens out. A free model has 0 for both.")
        self._panel.ws.prices.set(model, input=input, output=output)
        self._fold()
        self._on_change()
        self._panel.tell("good", f"Priced {model}", "It holds for later runs.")
