import pytest

import orceval_nb as oe
from orceval_nb.studies.register import Register


def test_a_removed_number_is_never_used_again_and_a_name_can_be_taken_back(ws):
    store = ws._context.store
    register, catalog = Register(store), store.catalog("study")
    for name, runs in (("a", "first"), ("a", "second"), ("other", "third")):
        catalog.put(name, {"evaluation": runs})
    register.remove("a", 1)
    with pytest.raises(oe.Error, match="a study named 'other' already"):
        register.rename("a", "other")
    moves = [register.rename(*names) for names in ("ab", "ba", "ab")]
    assert moves == [{2: 1}, {1: 3}, {3: 2}]
    assert [(each.name, each.body["evaluation"]) for each in register.entries()] == [
        ("b", "second"),
        ("other", "third"),
    ]
    with pytest.raises(oe.Error, match="has no study 'a'"):
        register.get("a")
