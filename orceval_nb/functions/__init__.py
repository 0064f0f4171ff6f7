"""Users' functions: how they are named, stored, found again and called."""

from orceval_nb.functions.calling import call
from orceval_nb.functions.function import Function, FunctionField

__all__ = ["Function", "FunctionField", "call"]
