"""Python's sockets, on which a model call that no adapter took is noticed, though it cannot be read."""

import functools
import re
import weakref
from typing import Any
from urllib.parse import unquote

from orceval_nb.capture import protocols, scope

_SENDERS = {"socket": ("send", "sendall"), "SSLSocket": ("send",), "SSLObject": ("write",)}
_REQUEST_LINE = re.compile(rb"POST ([^ ?]+)\S* HTTP/1")
# Other services have paths such as /messages too.
_OF_A_MODEL = re.compile(rb'"(model|messages|contents)"\s*:')
_TOOLS = re.compile(rb'"(tools|functions|mcp_servers)"\s*:\s*\[\s*\{')
_WEBSOCKET = re.compile(
    rb"GET [^ ?]*(/realtime|/responses|BidiGenerateContent\w*)(\?\S*)? HTTP/1(?is:.*upgrade: *websocket)"
)

_talking: weakref.WeakSet[object] = weakref.WeakSet()
"""The WebSockets to models. One may be opened outside a row, and then serve many."""
_posting: weakref.WeakSet[object] = weakref.WeakSet()
"""The connections whose latest request is to a path that models have."""


def patch(module: Any) -> None:
    """Wrap the methods that are given a request's bytes before any encryption."""
    for name, methods in _SENDERS.items():
        if isinstance(kind := vars(module).get(name), type) and kind.__module__ == module.__name__:
            for method in methods:
                setattr(kind, method, _watched(getattr(kind, method)))


def _watched(send: Any) -> Any:
    @functools.wraps(send)
    def watched_send(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, bytes | bytearray | memoryview) and _WEBSOCKET.match(data):
            _talking.add(connection)
        if row := scope.current():  # The calls that are seen are sent outside any scope.
            if line := _REQUEST_LINE.match(data):
                is_models = protocols.may_be_call(unquote(bytes(line[1])))
                (_posting.add if is_models else _posting.discard)(connection)
            if connection in _talking:
                row.miss_a_call(may_offer_tools=True)
            elif connection in _posting and _OF_A_MODEL.search(data):
                row.miss_a_call(may_offer_tools=bool(_TOOLS.search(data)))
        return send(connection, data, *args, **kwargs)

    return watched_send
