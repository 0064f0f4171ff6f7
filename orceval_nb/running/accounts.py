"""Where a run's money is written down. A run and its retries have one account, in one ledger's file."""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl
from msgspec import structs

from orceval_nb import llm
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import fingerprint
from orceval_nb.core.wording import money
from orceval_nb.running.writes import first_id
from orceval_nb.store import Manifest, Store, StoredRun
from orceval_nb.store.ledger_file import Balance, Charge, LedgerFile


class Account(NamedTuple):
    """A name in a ledger's file."""

    file: LedgerFile
    name: str

    @classmethod
    def of(cls, store: Store, manifest: Manifest) -> "Account":
        """The account of a run."""
        return cls(store.ledger(ledger_id(manifest)), first_id(manifest))

    @property
    def balance(self) -> Balance | None:
        """Its totals now, or None if it was never opened."""
        return self.file.read().balances.get(self.name)

    def open(self, spent_usd: float = 0) -> None:
        """Start it with what was spent before it, unless it is there."""
        self.file.create()
        with self.file.lock:
            if self.balance is None:
                self.file.add(Charge(self.name, "opening", spent_usd, known=True))


def new_id() -> str:
    """A name for a ledger or a call."""
    return uuid.uuid4().hex[:16]


def ledger_id(manifest: Manifest) -> str:
    """The ledger that a run draws on. Release 0.1.0 named none, and a study's runs share their name."""
    return manifest.ledger or fingerprint(
        manifest.name if manifest.purpose == "study" else first_id(manifest)
    )


def balance_of(store: Store, run: StoredRun) -> Balance:
    """What a run and its retries have spent. With no account, its rows tell."""
    return Account.of(store, run.manifest).balance or Balance(_spent_on_rows(run))


def in_words(balances: Sequence[Balance]) -> str:
    """What some accounts have spent and reserved."""
    spent, reserved = sum(each.spent_usd for each in balances), sum(each.reserved_usd for each in balances)
    unsettled = [charge for each in balances for charge in each.unsettled.copy().values()]
    if any(charge.unpriced or not charge.usd for charge in unsettled):
        known = f"at least {money(spent)} spent" if spent else "cost unknown"
    else:
        known = f"{money(spent)} spent" if spent else "" if reserved else "no cost seen"
    return ", ".join(filter(None, [known, f"{money(reserved)} reserved" if reserved else ""]))


def opened(store: Store, run: StoredRun) -> Account:
    """A stored run's account. If it has none, it is opened from its rows, as are the others of its study."""
    account = Account.of(store, run.manifest)
    if account.balance is None:
        runs = store.runs(run.manifest.name)
        replaced = {each.manifest.parent for each in runs if each.manifest.retried}
        for each in [run, *(each for each in runs if each.manifest.version not in replaced)]:
            if ledger_id(each.manifest) == ledger_id(run.manifest):
                Account.of(store, each.manifest).open(_spent_on_rows(each))
    return account


def _spent_on_rows(run: StoredRun) -> float:
    if run.manifest.kind == "executed":
        return run.totals.spent_usd
    return float(run.scan().select(pl.col("judge_cost_usd").sum()).collect().item())


def price_earlier_calls(file: LedgerFile, prices: llm.Prices) -> None:
    """Cost the calls that had no price when they were made, or refuse a budget."""
    with file.lock:
        charges = [each for balance in file.read().balances.values() for each in balance.unsettled.values()]
        require_prices((charge.unpriced[0] for charge in charges if charge.unpriced), prices)
        for charge in charges:
            if charge.unpriced and (price := llm.price_of(charge.unpriced[0], prices)):
                usd = price.cost(charge.unpriced[1], 0, 0, charge.unpriced[2])
                file.add(structs.replace(charge, usd=usd, unpriced=None))


def require_prices(models: Iterable[str], prices: llm.Prices, setting: str = "budget_usd") -> None:
    """Refuse `setting` unless every one of the models has a price."""
    if unpriced := sorted(model for model in set(models) if not llm.has_price(model, prices)):
        raise Error(needs_price(unpriced, setting))


def needs_price(models: list[str], setting: str = "budget_usd") -> str:
    """What to say of models that have no price."""
    return (
        f"{setting} needs a price for {listed(models)}. "
        f"Give one in $ per million tokens: ws.prices.set({models[0]!r}, input=..., output=...)."
    )
