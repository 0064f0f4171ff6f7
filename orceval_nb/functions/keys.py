"""Finding keys in users' code and values, so that they enter neither a fingerprint nor a stored text."""

import ast
import re
from collections.abc import Iterator

from orceval_nb.core.secrets import HIDDEN

_SURE_NAME = re.compile(
    r"(api[_-]?key|access[_-]key([_-]id)?|secret([_-]key)?|pass(word|wd)|authorization|cookie"
    r"|(access|api|auth|bearer|refresh)[_-]?token)s?$",
    re.IGNORECASE,
)
# SORT_KEY and STOP_TOKEN are settings, so under such a name the value has to look random too.
_LIKELY_NAME = re.compile(r"(key|token|auth|credential|signature)s?$", re.IGNORECASE)
_ONE_WORD = re.compile(r"((Bearer|Basic|Token) )?\S+")
_RANDOM = re.compile(r"((Bearer|Basic|Token) )?(?=.*\d)(?=.*[A-Za-z])[\w.+/=~-]{16,}")
# MODEL_KEY = "gpt-6-luna-2026-10-01" is a setting too.
_WORD = re.compile(r"[a-z]{1,15}|\d{1,8}|v\d+|\d+[a-z]")
_IN_TEXT = re.compile(
    r"\b(sk-|gsk_|hf_|xai-|ghp_|xox[bp]-|AIza|AKIA)(?=[\w-]*\d)[\w-]{16,}"
    r"|(?P<before>://[^\s/:@]*:)[^\s/@{]+(?=@)"
    r"|(?P<query>[?&](api[_-]?key|key|(access_)?token|sig|password)=)[^\s&'\"{]{8,}"
)
_PASSWORD = re.compile(
    r"""(?P<name>(password|passwd|pwd|secret|accountkey)(=|"\s*:\s*))("[^"]*"|'[^']*'|[^\s;&,]+)"""
    r"|(?P<user>://[^\s/:@]*:)(?!\d+/)[^\s,]+(?=@)",
    re.IGNORECASE,
)


def is_key(name: str, text: str) -> bool:
    """Whether a text that is held under this name is a key."""
    if _SURE_NAME.search(name):
        return _ONE_WORD.fullmatch(text) is not None
    return bool(_LIKELY_NAME.search(name) and _RANDOM.fullmatch(text) and not _is_words(text))


def _is_words(text: str) -> bool:
    parts = re.split(r"[-_./]", text)
    return len(parts) > 2 and all(map(_WORD.fullmatch, parts))


def without_keys(text: str) -> str:
    """The text without what has the form of a provider's key, or is a password in an address."""
    return _IN_TEXT.sub(lambda found: (found["before"] or found["query"] or "") + HIDDEN, text)


def without_passwords(setting: str) -> str:
    """A setting's value without keys, or the passwords of a connection string, however short."""
    return without_keys(_PASSWORD.sub(lambda found: (found["name"] or found["user"]) + "-", setting))


def without_literal_keys(node: ast.AST | None, text: str) -> str:
    """A text made from this syntax tree, without the keys that are written in it."""
    for name, value in _named_values(node) if node else ():
        if isinstance(value, ast.Constant) and isinstance(value.value, str) and is_key(name, value.value):
            for quote in "'\"":
                text = text.replace(f"{quote}{value.value}{quote}", f"{quote}{HIDDEN}{quote}")
    return without_keys(text)


def _named_values(tree: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=str(name), value=value):
                yield name, value
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                yield ast.unparse(target).rstrip("']"), node.value
            case ast.Dict(keys=names, values=values):
                pairs = zip(names, values, strict=True)
                yield from ((str(key.value), item) for key, item in pairs if isinstance(key, ast.Constant))
            case ast.Call(
                func=ast.Attribute(attr="get" | "getenv" | "setdefault"), args=[ast.Constant() as key, given]
            ):
                yield str(key.value), given
            case ast.arguments(args=named, defaults=defaults):
                yield from zip((each.arg for each in reversed(named)), reversed(defaults), strict=False)
                yield from zip((each.arg for each in node.kwonlyargs), node.kw_defaults, strict=True)
