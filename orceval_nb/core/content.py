"""Files in chat messages: references wherever messages are kept, and base64 only on the way to a model."""

import base64
import binascii
import contextlib
import functools
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from msgspec import structs

from orceval_nb.core.attachments import (
    IMAGES,
    NAME,
    PDF,
    File,
    FileRef,
    content_of,
    files_in,
    is_reference,
    name_for,
    type_by_content,
    with_files,
)
from orceval_nb.core.errors import Error
from orceval_nb.core.trace import ModelCall
from orceval_nb.core.values import Json, as_text

AUDIO: Final = {"audio/wav": "wav", "audio/mpeg": "mp3"}

_MEDIA_PARTS: Final = {"image_url": ("url",), "file": ("file_data", "file_id"), "input_audio": ("data",)}
_UNNAMED: Final = {
    "image_url": (IMAGES[0], "an image"),
    "file": (PDF, "a file"),
    "input_audio": ("audio/wav", "a sound"),
}
_FILE_ID: Final = re.compile(r"file[-_]|\w+://")
_NOT_A_PATH: Final = re.compile(r"data:|(?:https?|gs|s3|oss)://|file[-_][\w-]+\Z", re.IGNORECASE)
_DATA_URL: Final = re.compile(r"data:([^,;]{0,100})[^,]{0,200};base64,")
_TYPE_KEYS: Final = ("media_type", "mime_type", "mimeType")
_BASE64_KEYS: Final = ("data", "bytes", "file_data", "base64", "b64_json")
_URL_SAFE: Final = str.maketrans("-_", "+/")
_SHORTEST_PAYLOAD: Final = 256
# It never leaves this module, so no text can pass for a file.
_GAP: Final = uuid.uuid4().hex


def as_content(*values: Json) -> Json:
    """Values in a row as a message's content: one text, or parts if there are files or images among them."""
    media: list[Json] = []

    def text_of(value: Json) -> str:
        if isinstance(value, list) and any(map(_media_part, value)):
            texts = [item["text"] if _is_text_part(item) else as_text(_marked(item, media)) for item in value]
            return "\n".join(texts).replace(f"\n{_GAP}", _GAP).replace(f"{_GAP}\n", _GAP)
        return as_text(_marked(value, media))

    first, *rest = "".join(map(text_of, values)).split(_GAP)
    if not media:
        return first
    parts = [_text_part(first)]
    for part, after in zip(media, rest, strict=True):
        parts += [part, _text_part(after)]
    # Some providers refuse a blank text.
    return [part for part in parts if not _is_text_part(part) or part["text"].strip()]


def _marked(value: Json, media: list[Json]) -> Json:
    """A value with a gap for each file or image, which is added to `media`."""
    if part := _media_part(value):
        media.append(part)
        return _GAP
    if isinstance(value, dict):
        return {key: _marked(item, media) for key, item in value.items()}
    return [_marked(item, media) for item in value] if isinstance(value, list) else value


def _media_part(value: Json) -> Json:
    """A reference, or an image, file or sound in OpenAI's form. None for any other value."""
    if not isinstance(value, dict) or is_reference(value):
        return value if isinstance(value, dict) else None
    match value:
        case {"type": "image_url" | "input_image", "image_url": url} if not _has(url, "url"):
            detail = {"detail": value["detail"]} if "detail" in value else {}
            is_url = isinstance(url, str) or is_reference(url)
            return {"type": "image_url", "image_url": {"url": url} | detail} if is_url else None
        case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "document", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            return {
                "type": "file",
                "file": {"filename": "file.pdf", "file_data": f"data:{kind};base64,{data}"},
            }
        case {"type": "input_file", "file_data": _}:
            return {"type": "file", "file": {key: item for key, item in value.items() if key != "type"}}
        case {"type": "file", "file": {"file_id": file_id}} if not _FILE_ID.match(str(file_id)):
            return None  # A record of some other service.
        case {"type": str(kind)} if _has(value.get(kind), *_MEDIA_PARTS.get(kind, ())):
            return value
    return None


def _has(value: Json, *keys: str) -> bool:
    return isinstance(value, dict) and any(key in value for key in keys)


def _text_part(text: str) -> dict[str, Json]:
    return {"type": "text", "text": text}


def _is_text_part(value: Json) -> bool:
    return (
        isinstance(value, dict)
        and value.get("type") in ("text", "input_text")
        and isinstance(value.get("text"), str)
    )


def media_parts(value: Json) -> Iterator[Json]:
    """The files and images that `as_content` would send of a value."""
    if part := _media_part(value):
        yield part
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from media_parts(item)


def media_in(value: Json) -> Iterator[tuple[str, str]]:
    """The media type and a name for each of a value's `media_parts`."""
    for part in media_parts(value):
        file = next(files_in(part), None)
        yield (file["media_type"], file[NAME]) if file else _UNNAMED[part["type"]]


def is_text(media_type: str) -> bool:
    """Whether a file of this type goes to a model as text."""
    return media_type.startswith("text/") or media_type.endswith(("/json", "xml", "/rfc822"))


def refuse_paths(value: Json) -> None:
    """Refuse a part that names a local file. A client library or a local server would read it."""
    for part in media_parts(value):
        if part.get("type") in ("image_url", "file"):
            for place in map(part[part["type"]].get, _MEDIA_PARTS[part["type"]]):
                if isinstance(place, str) and not (_NOT_A_PATH.match(place) or type_in_base64(place)):
                    raise Error(
                        f"{place!r:.80} is neither a web address nor base64, so it is not sent to a model. "
                        "Give a local file as oe.File(...), or name its column in files=."
                    )


def type_in_base64(text: str) -> str | None:
    """The media type that the start of some base64, or of a data URL, shows."""
    start = url.end() if (url := _DATA_URL.match(text)) else 0
    with contextlib.suppress(ValueError):
        return type_by_content(
            binascii.a2b_base64(text[start : start + 16].translate(_URL_SAFE), strict_mode=True)
        )
    return None


def as_sent(message: Json) -> Json:
    """A message with the content of its files, in OpenAI's form."""
    content = message.get("content")
    refuse_paths(content)
    if not any(files_in(content)):
        return message
    # The parts of a chat are left as they were written, with settings such as cache_control.
    are_parts = isinstance(content, list) and all(
        _media_part(part) or _is_text_part(part) for part in content
    )
    parts = [_media_part(part) or part for part in content] if are_parts else as_content(content)
    return {**message, "content": [_sent_part(part) for part in parts]}


def _sent_part(part: Json) -> Json:
    if not is_reference(part):
        return with_files(part, _base64 if part["type"] == "input_audio" else _data_url)
    kind = part["media_type"]
    if kind in AUDIO:
        return {"type": "input_audio", "input_audio": {"data": _base64(part), "format": AUDIO[kind]}}
    if is_text(kind):
        return _text_part(text_in(part))
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": _data_url(part)}}
    return {"type": "file", "file": {"filename": part[NAME], "file_data": _data_url(part)}}


def text_in(file: FileRef) -> str:
    """The content of a text file."""
    try:
        return content_of(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"The file {file[NAME]!r} is not UTF-8, so it cannot be sent. Save it as that.") from None


def _base64(file: FileRef) -> str:
    return base64.b64encode(content_of(file)).decode()


def _data_url(file: FileRef) -> str:
    return f"data:{file['media_type']};base64,{_base64(file)}"


def without_payloads(calls: Iterable[ModelCall]) -> list[ModelCall]:
    """The calls with a reference for each file that their messages held as base64."""
    stored = functools.cache(_stored)  # Each turn of a chat sends it again.
    return [
        structs.replace(call, messages=_detached(call.messages, stored), reply=_detached(call.reply, stored))
        for call in calls
    ]


def _detached(
    value: Json,
    stored: Callable[[str, str | None], Json],
    key: str | None = None,
    declared: str | None = None,
) -> Json:
    """A value without base64. If it is a field, `key` is its name, and `declared` the type beside it."""
    if isinstance(value, list):
        return [_detached(item, stored) for item in value]
    if isinstance(value, dict):
        declared = next((value[name] for name in _TYPE_KEYS if isinstance(value.get(name), str)), None)
        return {name: _detached(item, stored, name, declared) for name, item in value.items()}
    if key is None or not isinstance(value, str) or len(value) < _SHORTEST_PAYLOAD:
        return value
    if url := _DATA_URL.match(value):
        return stored(value[url.end() :], url[1]) or value
    return (key in _BASE64_KEYS and stored(value, declared)) or value


def _stored(text: str, declared: str | None) -> FileRef | None:
    try:
        data = binascii.a2b_base64(text.translate(_URL_SAFE), strict_mode=True)
        # Other base64, such as a model's sealed reasoning, is no file.
        media_type = type_by_content(data) or declared
        return File(data, name_for(media_type)).reference if media_type else None
    except (ValueError, Error):
        return None
