"""What other tools' datasets say beyond inputs and expectations."""

from orceval_nb.cases.case import Case
from orceval_nb.cases.columns import Roles
from orceval_nb.cases.table import Table
from orceval_nb.errors import Error


def adopt(cases: list[Case], table: Table, roles: Roles, judge: str | None, disable: bool) -> list[Case]:
    if roles.assertions:
        raise Error(f"{table.place}: promptfoo's assertions cannot be read yet.")
    return cases
