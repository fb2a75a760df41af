"""Removes the credentials of a tracking server from messages."""

import os
import re
from urllib.parse import unquote

_URI_CREDENTIALS = re.compile(r"(?<=://).*@|\?.*", re.DOTALL)  # the user information and the query
_SECRET_VARIABLES = "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN"
_WORD = re.compile(r"\w+")


def strip_credentials(uri: str) -> str:
    """Return `uri` without its user information and its query."""
    return _URI_CREDENTIALS.sub("", uri)


def redact_credentials(text: str, uri: str) -> str:
    """Replace each word of the credentials in `text` by `***`.

    The credentials come from `uri` and the environment. They are matched word by word, because an
    error message may quote any fragment of them.
    """
    secrets = _URI_CREDENTIALS.findall(uri)
    secrets += [unquote(secret) for secret in secrets]
    secrets += [os.environ.get(name, "") for name in _SECRET_VARIABLES]
    secret_words = set(_WORD.findall(" ".join(secrets).lower()))
    return _WORD.sub(lambda word: "***" if word[0].lower() in secret_words else word[0], text)
