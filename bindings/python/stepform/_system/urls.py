"""The text of URLs: their parts, and how to show one without its secrets."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from stepform._core import DataError

# fsspec chains file systems with "::", as in "simplecache::https://host/a.parquet".
_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]*://")
_BEFORE_PATH = re.compile(r"^.*?://[^/]*")
_USER = re.compile(
    r"""
    (?P<start>(?P<scheme>[a-z][\w+.-]{0,30})://|(?:https?|ftp):/)  # A Path keeps only one slash.
    (?P<user>
        [^/?\#\n]*(?=@[^/?\#@\s]*(?:[/?\#\s]|$))
        | [^/?\#@:\s[]*:(?!:|\d*(?:[/\s]|$))[^\s@]*  # A password with a "/" that was not quoted.
    )@
    """,
    re.VERBOSE | re.IGNORECASE,
)
# In these, what stands before the "@" names a container or a repository, and no user.
_WITHOUT_USERS = ("abfs", "abfss", "az", "wasb", "wasbs", "oci", "github")
_QUERY = re.compile(r"((?:://|https?:/)[^?\n]*)\?\S*")
# Replacing a shorter piece of a secret would garble the message around it.
_SHORTEST_PIECE = 4


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location and _URL.match(location) is not None


def without_user(text: str) -> str:
    """A URL, or text that quotes some, less each user's name, token and password."""
    if "@" not in text:
        return text
    return _USER.sub(lambda m: m[0] if m["scheme"] in _WITHOUT_USERS else m["start"], text)


def without_secrets(text: str) -> str:
    """A URL, or text that quotes some, less user information and queries, which hold signatures."""
    return _QUERY.sub(r"\1", without_user(text)) if ":/" in text else text


def without_secrets_of(url: str, message: str) -> str:
    """A library's message about a URL, which may also quote its user or password alone."""
    message = without_secrets(message)
    users = [m["user"] for m in _USER.finditer(url) if m["scheme"] not in _WITHOUT_USERS]
    pieces = {piece for user in users for piece in re.split(r"[:/?#@]", user)}
    for piece in sorted({*pieces, *map(unquote, pieces)}, key=len, reverse=True):
        if len(piece) >= _SHORTEST_PIECE:
            message = re.sub(re.escape(piece), "...", message, flags=re.IGNORECASE)
    return message


def on_disk(location: str | os.PathLike[str]) -> Path:
    """The path of what is only ever local, such as statistics or an output. A URL is refused."""
    if is_url(text := os.fspath(location)) or re.match(r"(\w+::)*(https?|ftp):/", text):
        raise DataError(f"{without_secrets(text)}: this must be a local path, and not a URL")
    return Path(text).expanduser()


def is_chain(url: str) -> bool:
    return re.search(r"::[\w+.-]+://", url) is not None


def protocol(url: str) -> str:
    """That of the last link of a chain, which is the one that reaches the server."""
    return str(re.findall(r"(?:^|::)([\w+.-]+)://", url)[-1]).lower()


def path_of(location: str) -> str:
    """A URL's path, without its query. A local path is given back."""
    return _BEFORE_PATH.sub("", without_secrets(location)) if is_url(location) else location


def suffix(location: str) -> str:
    if location.endswith(".parquet") and location[-9:-8].isalnum() and "://" not in location:
        return ".parquet"  # This is asked several times of each of many files.
    return os.path.splitext(path_of(location))[1].lower()  # noqa: PTH122


def joined(folder: str, name: str) -> str:
    """A folder's signature goes with each of its files."""
    path, mark, query = folder.partition("?") if is_url(folder) else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def split(file: str) -> tuple[str, str]:
    """A path's or a URL's folder, which keeps the signature, and its name."""
    path, mark, query = file.partition("?") if is_url(file) else (file, "", "")
    folder, slash, name = path.rpartition("/")
    return (folder if slash else ".") + mark + query, name
