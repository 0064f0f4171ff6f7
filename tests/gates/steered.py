"""A flow whose results are steered through files, so that steering it makes no new version."""

import json
from pathlib import Path

import orceval_nb as oe


class Script:
    """Says what each version does with each input, call by call: p passes, f fails and e raises."""

    def __init__(self, folder):
        self.folder = folder

    def flow(self, name):
        folder = str(self.folder)

        def shout(input, steps):
            script = Path(folder, f"{name}-{input}.steer")
            letters = json.loads(script.read_text()) if script.exists() else "p"
            # An append is atomic, so rows in flight together each get a turn of their own.
            with script.with_suffix(".turns").open("ab", buffering=0) as turns:
                turns.write(b".")
                letter = letters[(turns.tell() - 1) % len(letters)]
            if letter == "e":
                raise KeyError("a bug in the flow")
            return input.upper() if letter == "p" else "?"

        return oe.Flow("shout", [oe.Code("shout", shout)])

    def set(self, name, **inputs):
        for input, letters in inputs.items():
            (self.folder / f"{name}-{input}.steer").write_text(json.dumps(letters))
            (self.folder / f"{name}-{input}.turns").unlink(missing_ok=True)
