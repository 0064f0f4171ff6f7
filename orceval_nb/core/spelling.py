"""Our messages in the words of the interface that shows them.

A message is written once, and stored, as Python spells it. As with gettext, its own text is the key to its
other spellings, which are in `phrases.py`. Only whole phrases of ours are replaced, and never within quotes,
which is where a message puts a user's or a model's text.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Final

from orceval_nb.core.phrases import AS_OPTIONS, LABELS, ON_SCREEN

_QUOTED: Final = r"""(?<!\w)(?:'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+")(?!\w)"""
_NAMES: Final = re.compile(
    rf"(?P<score>'macro_f1'|\bmacro_f1\b)|{_QUOTED}"
    r"|\b(?P<name>[^\W_]++(?:_[^\W_]++)++)(?:(?P<equals>=)|(?=: [^\n→]{1,60} →))"
)
_VALUE: Final = r"([^\n]{1,400}?)"


class Spelling:
    """One interface's phrases. In each, "{}" stands for a value, which is carried over as it is."""

    def __init__(self, phrases: Mapping[str, str]) -> None:
        self._phrases = phrases

    @cached_property
    def _patterns(self) -> dict[str, str]:
        longest_first = sorted(self._phrases, key=len, reverse=True)
        return {_VALUE.join(map(re.escape, each.split("{}"))): self._phrases[each] for each in longest_first}

    @cached_property
    def _any(self) -> re.Pattern[str]:
        return re.compile("|".join([*self._patterns, f"(?P<quoted>{_QUOTED})"]))

    def __call__(self, message: str) -> str:
        return self._any.sub(self._respelt, message)

    def _respelt(self, found: re.Match[str]) -> str:
        if found["quoted"]:
            return found[0]
        matches = ((re.fullmatch(pattern, found[0]), words) for pattern, words in self._patterns.items())
        return next(words.format(*match.groups()) for match, words in matches if match)


def label_of(setting: str) -> str:
    """What a form calls a setting."""
    return LABELS.get(setting) or setting.replace("_", " ").capitalize()


# `core/config.py` names a setting in these two ways when it refuses one.
_SETTINGS: Final = {
    form.format(name): form.format(label)
    for name, label in LABELS.items()
    for form in (", {}: it must ", " needs {}.")
}
# These classes are none that a user knows.
_SETTINGS_OF_WORK: Final = {
    f"{owner}, {name}: ": f"{label_of(name)}: "
    for owner, names in {
        "RunSettings": ("repeat", "sample", "concurrency", "timeout", "budget_usd"),
        "StopSettings": ("margin_pct",),
        "ImproveSettings": ("proposals",),
    }.items()
    for name in names
}
_SCREEN: Final = Spelling(ON_SCREEN | _SETTINGS | _SETTINGS_OF_WORK)
_TERMINAL: Final = Spelling(AS_OPTIONS)


def plainly(message: str) -> str:
    """One of our messages, such as an error or a run's reason, as a screen or a report words it.

    Give it no output, input or judge's reason: those are not ours to reword.
    """
    return _SCREEN(message)


def names_in_words(text: str) -> str:
    """Our label or sentence without Python's underscores: `max_tokens=200` is "max tokens = 200"."""

    def reworded(found: re.Match[str]) -> str:
        if found["score"]:
            return "macro-F1"
        return found["name"].replace("_", " ") + " = " * bool(found["equals"]) if found["name"] else found[0]

    return _NAMES.sub(reworded, text)


def with_options(message: str) -> str:
    """One of our messages as the command line words it."""
    return _TERMINAL(message)
