"""Sample data and flows that run with no key.

The "stand-in" models that they use are keyword rules with made-up prices, not language models. Pass
`model=` to use a real one. The data is model-written and model-labelled.
"""

from orceval_nb.samples.agent import (
    look_up_order,
    refund_order,
    support_agent,
    support_cases,
    support_customers,
)
from orceval_nb.samples.documents import (
    EXTRACTION_PROMPT,
    extraction,
    generated_invoices,
    invoices,
    tickets,
    triage,
)
from orceval_nb.samples.scans import invoice_scans
from orceval_nb.samples.server import serve_stand_ins
from orceval_nb.samples.tour import try_out

__all__ = [
    "EXTRACTION_PROMPT",
    "extraction",
    "generated_invoices",
    "invoice_scans",
    "invoices",
    "look_up_order",
    "refund_order",
    "serve_stand_ins",
    "support_agent",
    "support_cases",
    "support_customers",
    "tickets",
    "triage",
    "try_out",
]
