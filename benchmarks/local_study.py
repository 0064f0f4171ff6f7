"""A real study: SmolLM2 360M, the baseline, against 135M, on the sample tickets.

llama-server -m smol360.gguf --host 127.0.0.1 --port 8360 &
llama-server -m smol135.gguf --host 127.0.0.1 --port 8135 &
python benchmarks/local_study.py http://127.0.0.1:8360/v1 http://127.0.0.1:8135/v1
"""

import sys
import tempfile

import orceval_nb as oe

CATEGORIES = ["billing", "refund", "shipping", "account", "technical", "cancellation"]
SCHEMA = {"type": "object", "properties": {"category": {"enum": CATEGORIES}}, "required": ["category"]}
SYSTEM = f"Sort the support ticket into one category: {', '.join(CATEGORIES)}. Reply in JSON."
# Local models have no price. These are assumed, in proportion to their size, in $ per million tokens.
PRICES = {"openai/smollm2-360m": 0.036, "openai/smollm2-135m": 0.0135}


def main(large: str, small: str) -> None:
    with tempfile.TemporaryDirectory() as folder, oe.Workspace(folder) as ws:
        columns = {"input": "text", "expected": "category", "tags": "tags", "critical": "critical"}
        tickets = ws.datasets.add("tickets", oe.samples.tickets(), **columns)
        runs = []
        for (model, price), address in zip(PRICES.items(), (large, small), strict=True):
            ws.prices.set(model, input=price, output=price)
            settings = {"api_base": address, "schema": SCHEMA, "temperature": 0, "max_tokens": 30}
            step = oe.LLM("classify", model=model, system=SYSTEM, prompt="Ticket: {{input}}", **settings)
            output = "{{steps.classify.category}}"
            runs.append(ws.evaluate("triage", step, tickets, output=output, concurrency=1))
        study = oe.Study.of(runs)
        print(study.table.set_index("choice").T.to_string(), study.recommendation, sep="\n\n")
        for question, answer in study.answers.items():
            print(f"\n{question}\n{answer}")


if __name__ == "__main__":
    main(*sys.argv[1:])
