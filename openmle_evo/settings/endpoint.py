"""Resolve a model's URL and key, and mask their secrets in everything that is written down."""

import base64
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from openmle_gym.errors import InputError

KEY_VARIABLE = "OPENMLE_API_KEY"
URL_VARIABLE = "OPENMLE_BASE_URL"
MASK = "***"
PUBLIC_PARAMETERS = frozenset({"api-version"})
# Shorter keys are stand-ins such as EMPTY. Masking them in a reply would damage the program.
SHORTEST_KEY = 8


class Endpoint:
    """A model server's URL and key, from the environment. `url` is None for the OpenAI client's default."""

    def __init__(self, base_url: str | None, key_variable: str) -> None:
        self.variable = key_variable
        self.custom = base_url is not None
        if base_url is not None:
            if key_variable == "OPENAI_API_KEY":
                raise InputError(
                    f"OPENAI_API_KEY is never sent to a base URL: put the key in {KEY_VARIABLE}."
                )
            self.url: str | None = _restored(base_url, key_variable)
        else:
            if key_variable == KEY_VARIABLE and not _key(KEY_VARIABLE):
                self.variable = "OPENAI_API_KEY"
            ambient = os.environ.get("OPENAI_BASE_URL")
            self.url = check_url(ambient) if ambient else None
        self.key = _key(self.variable)
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"The key in {self.variable} holds characters that no key has.")
        if not self.key and key_variable != KEY_VARIABLE:
            raise InputError(f"The key variable {key_variable} is not set.")
        if not self.key and self.url is None:
            raise InputError(f"No model server is named: give --base-url, or set {KEY_VARIABLE} for OpenAI.")
        self.label = public_url(self.url, self.variable) if self.url else "OpenAI"
        secrets = {self.key, *_secrets(self.url or "")}
        self._secrets = sorted(secrets | {quote(s, safe="") for s in secrets}, key=len, reverse=True)

    def mask(self, text: str, shortest: int = SHORTEST_KEY) -> str:
        """Replace the key and the URL's secrets in the text, if they have at least `shortest` characters."""
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, MASK)
        return text


def check_url(url: str) -> str:
    """Return the URL, or raise `InputError` if it is no HTTP URL."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise InputError("The model's base URL must look like http://localhost:8000/v1.")
    return url


def public_url(url: str, key_variable: str) -> str:
    """The URL with its user, password, query values and any copy of the key masked."""
    parts = urlsplit(url)
    key = _key(key_variable)
    return parts._replace(
        netloc=re.sub(r"^.*@", f"{MASK}@", parts.netloc),
        path=parts.path.replace(key, MASK) if len(key) >= SHORTEST_KEY else parts.path,
        query="&".join(
            f"{name}={value if name in PUBLIC_PARAMETERS else MASK}" for name, value in parse_qsl(parts.query)
        ),
        fragment="",
    ).geturl()


def _key(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    secrets = [value for name, value in parse_qsl(parts.query) if name not in PUBLIC_PARAMETERS]
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        secrets += [password or user, base64.b64encode(f"{user}:{password}".encode()).decode()]
    return secrets


def _restored(url: str, key_variable: str) -> str:
    """Restore a stored URL's masked secrets from the environment, for a resume."""
    if MASK not in url:
        return url
    whole = os.environ.get(URL_VARIABLE)
    if not whole or public_url(check_url(whole), key_variable) != url:
        raise InputError(f"The secrets in {url} were not saved: put the whole URL in {URL_VARIABLE}.")
    return whole
