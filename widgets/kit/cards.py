"""A list of values to edit, each as a card that unfolds into a form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from orceval_nb.core.errors import Error
from orceval_nb.core.values import clip

from .clickable import Clickable
from .controls import Stack, set_visible
from .inputs import OnChange
from .notice import message_of
from .panel import Panel
from .rendering import render


class CardKind(NamedTuple):
    """How the values of one list are shown and read."""

    inputs: Callable[[Any, OnChange], Mapping[str, Any]]
    """The inputs for a value, by name."""
    value: Callable[[Any, dict[str, Any]], Any]
    """The new value, from the old one and what the inputs hold. It may refuse them."""
    title: Callable[[Sequence[Any]], str]
    """A word or two for the last of these values, which are the list up to it."""
    summary: Callable[[Any], str]
    is_ordered: bool = True


class Card(Stack):
    """One value. Its `inputs` are only made when it is first unfolded."""

    def __init__(
        self, kind: CardKind, value: Any, is_new: bool, on_change: OnChange, on_key: Callable[..., object]
    ) -> None:
        self._kind, self._original, self._is_new, self._on_change = kind, value, is_new, on_change
        self.last_read, self.unfolded = value, False
        self.inputs: Mapping[str, Any] = {}
        self.head = Clickable(lambda key: on_key(self, key))
        self._form: Stack | None = None
        super().__init__(self.head, classes="oe-metric")

    @property
    def edited(self) -> bool:
        """Whether its form has been changed."""
        return any(each.edited for each in self.inputs.values())

    def read(self) -> Any:
        """The value as it stands."""
        if not (self._is_new or self.edited):
            return self._original
        return self._kind.value(self._original, {name: each.read() for name, each in self.inputs.items()})

    def fold(self, unfolded: bool) -> None:
        """Show or hide the form."""
        if unfolded and self._form is None:
            self.inputs = self._kind.inputs(self._original, self._on_change)
            self._form = Stack(*self.inputs.values(), classes="oe-evaluator")
            self.show(self.head, self._form)
        if self._form:
            set_visible(self._form, unfolded)
        self.unfolded = unfolded

    def describe(self, before: list[Any]) -> None:
        """Draw its head, as the card that follows these values."""
        summary = problem = ""
        try:
            self.last_read = self.read()
            summary = clip(self._kind.summary(self.last_read), 200)
        except Error as fault:
            problem = clip(message_of(fault), 300)
        title = clip(self._kind.title([*before, self.last_read]), 40)
        can_rise = self._kind.is_ordered and bool(before)
        self.head.show(render("cards.html", "head", title, summary, problem, self.unfolded, can_rise))


class Cards(Stack):
    """A card for each value, and a button named `adding` that adds one which begins as `blank`."""

    def __init__(
        self,
        panel: Panel,
        kind: CardKind,
        values: Iterable[Any],
        on_change: OnChange,
        adding: str,
        blank: Any,
    ) -> None:
        self._kind, self._on_change, self._on_key = kind, on_change, panel.guarded(self._pressed)
        self._list = Stack(classes="oe-tight")
        self._start = tuple(Card(kind, value, False, self._changed, self._on_key) for value in values)
        super().__init__(self._list, panel.button(adding, lambda: self.add(blank)), classes="oe-tight")
        self._arrange(self._start)

    @property
    def cards(self) -> tuple[Card, ...]:
        """A card for each value."""
        return tuple(self._list.children)

    @property
    def edited(self) -> bool:
        """Whether a value was added, removed, moved or changed."""
        return self.cards != self._start or any(card.edited for card in self.cards)

    def read(self) -> Any:
        """The values as they stand."""
        return [card.read() for card in self.cards]

    def add(self, value: Any) -> Card:
        """Add a card, unfolded, whose value must be read before it counts."""
        card = Card(self._kind, value, True, self._changed, self._on_key)
        card.fold(True)
        self._arrange([*self.cards, card])
        self._on_change()
        return card

    def _pressed(self, card: Card, key: str) -> None:
        cards, place = list(self.cards), self.cards.index(card)
        if key == "fold":
            card.fold(not card.unfolded)
        else:
            del cards[place]
        if key == "up":
            cards.insert(max(place - 1, 0), card)
        self._arrange(cards)
        if key != "fold":
            self._on_change()

    def _changed(self) -> None:
        self._arrange(self.cards)
        self._on_change()

    def _arrange(self, cards: Sequence[Card]) -> None:
        self._list.show(*cards)
        set_visible(self._list, cards)
        before: list[Any] = []
        for card in cards:
            card.describe(before)
            before.append(card.last_read)
