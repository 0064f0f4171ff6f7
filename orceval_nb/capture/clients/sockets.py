"""Python's sockets, on which a model call that no adapter took is noticed, though it cannot be read."""

import functools
import re
import weakref
from typing import Any
from urllib.parse import unquote

from orceval_nb.capture import agents, missed, protocols, scope
from orceval_nb.core.values import Json

_SENDERS = {"socket": ("send", "sendall"), "SSLSocket": ("send",), "SSLObject": ("write",)}
_REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) ([^ ?]+)\S* HTTP/1")
_FIELD = re.compile(rb'"(\w+)"\s*:')
_TOOLS = re.compile(rb'"(tools|functions|mcp_servers)"\s*:\s*\[\s*\{')
# Feeds of prices and of GraphQL are at /realtime too.
_WEBSOCKET = re.compile(
    rb"GET [^ ?]*((/v\d+|/openai)/realtime|/realtime(?=\?\S*model=)|/responses|BidiGenerateContent\w*)"
    rb"(\?\S*)? HTTP/1(?is:.*upgrade: *websocket)"
)
_BYTES = (bytes, bytearray, memoryview)

_talking: weakref.WeakSet[object] = weakref.WeakSet()
"""The WebSockets to models. One may serve many rows. An older one is known by its messages, in `unread`."""
_posting: weakref.WeakKeyDictionary[object, "_Post"] = weakref.WeakKeyDictionary()
"""The connections whose latest request is a POST."""


class _Post:
    """A POST, as far as it has been sent."""

    def __init__(self, path: str) -> None:
        self.offers_tools = False
        self._path = path
        self._outline: dict[str, Json] = {}

    def add(self, data: bytes) -> bool:
        """Note more of it. True once it has a model call's fields: other services have /messages too."""
        if agents.BODY.search(data):
            agents.before_call()
        if not protocols.may_be_call(self._path):
            return False
        self._outline |= {name.decode(): [] if name == b"messages" else "" for name in _FIELD.findall(data)}
        self.offers_tools |= _TOOLS.search(data) is not None
        return protocols.of(self._path, self._outline) is not None


def patch(module: Any) -> None:
    """Wrap the methods that are given a request's bytes before any encryption."""
    for name, methods in _SENDERS.items():
        if isinstance(kind := vars(module).get(name), type) and kind.__module__ == module.__name__:
            for method in methods:
                setattr(kind, method, _watched(getattr(kind, method)))


def _watched(send: Any) -> Any:
    @functools.wraps(send)
    def watched_send(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, _BYTES) and _WEBSOCKET.match(data):
            _talking.add(connection)
        if scope.is_watched():  # The calls that are seen are sent outside any scope.
            if line := _REQUEST_LINE.match(data):
                _posting.pop(connection, None)
                if line[1] == b"POST":
                    agents.before_post(path := unquote(bytes(line[2])))
                    _posting[connection] = _Post(path)
            if connection in _talking and not scope.is_stray():  # Another thread may only be sending a ping.
                missed.note(missed.Unread(), may_offer_tools=True)
            elif (post := _posting.get(connection)) and post.add(bytes(data)):
                missed.note(missed.Unread(), may_offer_tools=post.offers_tools)
        return send(connection, data, *args, **kwargs)

    return watched_send
