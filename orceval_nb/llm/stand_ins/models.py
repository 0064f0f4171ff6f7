"""The three stand-ins, and how they tell which task they have been given."""

from msgspec import Struct

from orceval_nb.errors import Error

PROVIDER = "stand-in"


class StandIn(Struct, frozen=True):
    input_price: float
    output_price: float


MODELS = {
    "stand-in/large": StandIn(5, 20),
    "stand-in/medium": StandIn(0.6, 2.4),
    "stand-in/small": StandIn(0.1, 0.4),
}


def answer(model, messages, settings):
    raise Error("The stand-in models do not know this task.")
