"""Finding the user's code by a name that they typed."""

import pkgutil
from typing import Any

from orceval_nb.core.errors import Error, describe


def named(name: str) -> Any:
    """What a name of the notebook, or `module:name`, is bound to. The module is imported if need be."""
    try:
        return pkgutil.resolve_name(name if ":" in name else f"__main__:{name}")
    except (ImportError, AttributeError, ValueError) as fault:
        raise Error(f"There is no function {name!r} ({describe(fault)}). Run its cell first.") from None
