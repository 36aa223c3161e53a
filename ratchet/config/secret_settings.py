"""Keeps credentials out of settings, which are stored with results. A user's environment may use ${env:NAME}."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, SecretStr

from ratchet.common.credentials import mask_from_now_on, secret_variables, without_credentials
from ratchet.common.errors import RatchetError
from ratchet.config.validation import SettingError
from ratchet.envs.registry import BENCHMARKS

Value = TypeVar("Value")
_REFERENCE = re.compile(r"\$\{env:(\w+)\}", re.ASCII)
_PROVIDERS = "openai|anthropic|gemini|google|azure|aws|hf|github|slack|serper|bing|tavily|wandb"
_ALWAYS_SECRET = re.compile(
    r"(?:^|_)(?:password|passwd|passphrase|pwd|authorization|cookie|credential|bearer|jwt|client_secret"
    rf"|(?:api|access|account|secret|private|auth|{_PROVIDERS})_?(?:key|token))s?(?:_|$)"
)
_ABOUT_A_SECRET = re.compile(r"^(?:max|min|n|num)_|_(?:variable|env|file|path|dir|name|url|header|length|type|policy)$")
_ALONE_SECRET = {"token", "secret", "auth", "pass"}
_OFTEN_SECRET = re.compile(r"(?:^|_)(?:key|token|secret|auth|pass|pat)s?(?:_|$)")
_ORDINARY = re.compile(r"(?:^|_)(?:answer|sort|primary)_keys?$")
_LIKE_A_KEY = re.compile(r"(?=\S*[\d-])[\w+/=.:-]{8,}|[\w+/=-]{24,}")
_HEADER = re.compile(r"([A-Za-z][\w-]*): +(\S+)")
_SHORTEST_GUESS, _SHORTEST_MATCH = 6, 16
_FILE_NAME = re.compile(r"\.(?:json|ya?ml|toml|txt|pem|key)$")
_SHAPES = re.compile(
    r"^(?:Bearer|Basic|Token) (?=\S*[\d=])\S{8,}$"
    r"|(?<![\w-])(?:sk-[\w-]{20,}|(?:hf|gh[pousr]|gsk)_[A-Za-z\d]{30,}|(?:github_pat_|glpat-|xox[abp]-|AIza)[\w-]{20,}"
    r"|AKIA[A-Z\d]{16}|eyJ[\w-]{10,}\.eyJ)|PRIVATE KEY-----"
    r"|(?i:(?:--(?:password|token|secret|api[-_]key)[ =]|(?:password|pwd|secret|(?:api|account)[-_]?key)=)\S{6,})"
    r"|(?i:authorization: \S)"
)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()


def _is_named_as_secret(key: str, value: object) -> bool:
    """Whether the setting's name, or that of a mapping around it such as `api_keys`, suggests a credential."""
    # An environment's own name, such as `games:Password`, says nothing of its settings.
    below = re.sub(r"^(envs|model\.pocket\.episodes)\.([^:]+:)?[^.]+", "", key)
    names = [_snake_case(part) for part in below.split(".") if part and not part.isdecimal()]
    text = str(value)
    if not names or _ABOUT_A_SECRET.search(names[-1]) or _FILE_NAME.search(text):
        return False
    if isinstance(value, bool | float) or value in (None, "") or (isinstance(value, int) and len(text) < 4):
        return False
    if any(map(_ALWAYS_SECRET.search, names)):
        # In a shell, `pwd` is the working folder.
        return not (names[-1] == "pwd" and text.startswith(("/", "~", ".")))
    if not isinstance(value, str) or _ORDINARY.search(names[-1]):
        return False
    if names[-1] in _ALONE_SECRET:
        return len(text) >= _SHORTEST_GUESS and not text.startswith("<")
    return any(map(_OFTEN_SECRET.search, names)) and bool(_LIKE_A_KEY.fullmatch(text))


def _looks_secret(value: object) -> bool:
    if not isinstance(value, str):
        return False
    if (header := _HEADER.fullmatch(value)) and _is_named_as_secret(header[1], header[2]):
        return True
    held = (secret for secret in secret_variables() if len(secret) >= _SHORTEST_MATCH)
    return without_credentials(value) != value or bool(_SHAPES.search(value)) or any(one in value for one in held)


def is_credential(key: str, value: object) -> bool:
    """Whether the setting with this dotted key holds a credential, or names the variable that does."""
    return bool(_is_named_as_secret(key, value) or _looks_secret(value) or _REFERENCE.search(str(value)))


def _is_header_name(value: object) -> bool:
    """Whether the value names a header that carries a credential. Headers may be written as [name, value] pairs."""
    return isinstance(value, str) and bool(
        re.fullmatch(r"[A-Z][A-Za-z-]+", value) and _ALWAYS_SECRET.search(_snake_case(value))
    )


def _each_leaf(value: Any, key: str, change: Callable[[str, Any], Any]) -> Any:
    def within(name: object, part: Any) -> Any:
        return _each_leaf(part, f"{key}.{name}".removeprefix("."), change)

    if isinstance(value, BaseModel):
        return value.model_copy(update={name: within(name, part) for name, part in value})
    if isinstance(value, dict):
        return {name: within(name, part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        names = [0, value[0]] if len(value) == 2 and _is_header_name(value[0]) else range(len(value))
        return type(value)(within(name, part) for name, part in zip(names, value, strict=True))
    return change(key, value)


def _is_in_user_env(key: str) -> bool:
    return key.startswith("envs.") and key.split(".")[1] not in BENCHMARKS


def _is_exposed(key: str, value: object) -> bool:
    if not (_is_in_user_env(key) and isinstance(value, str) and _REFERENCE.search(value)):
        return is_credential(key, value)
    # The text around a ${env:NAME} reference may hold a credential too. A URL's user name does not count as one.
    return bool(_SHAPES.search(_REFERENCE.sub(" ", value)))


def refuse_secrets(settings: object, where: str = "") -> None:
    def refuse(key: str, value: Any) -> None:
        if isinstance(value, SecretStr):
            return
        if _is_exposed(key, value):
            is_address = isinstance(value, str) and without_credentials(value) != value
            holds = "its address holds a key or a password" if is_address else "it seems to hold a key or a password"
            instead = (
                'put it in an environment variable, and write "${env:NAME}" in its place. If it is no credential, '
                "rename the setting"
                if _is_in_user_env(key)
                else "pass it another way: through api_key_variable for an LLM, VLLM_API_KEY for vLLM, or a file that "
                "NETRC names for a search service"
            )
            raise SettingError(f"Bad setting {key}: {holds}. Settings are stored with the results, so {instead}.", key)
        # Any other value that came from a variable could change a result, and nothing would record it.
        for variable in _REFERENCE.findall(str(value)):
            name = _snake_case(variable)
            if not (
                _is_named_as_secret(key, value)
                or _looks_secret(value)
                or _OFTEN_SECRET.search(name)
                or _ALWAYS_SECRET.search(name)
            ):
                raise SettingError(
                    f"Bad setting {key}: only a credential may come from a variable. If {variable} holds one, end its "
                    "name in _KEY, _TOKEN, _SECRET or _PASSWORD.",
                    key,
                )

    _each_leaf(settings, where, refuse)


def with_credentials(settings: Value, where: str) -> Value:
    """Return the settings with each ${env:NAME} replaced by the variable's value. Never store the result."""

    def fill(key: str, value: Any) -> Any:
        def value_of(reference: re.Match[str]) -> str:
            if not (secret := os.environ.get(reference[1], "").strip()):
                raise RatchetError(f"{key} comes from the environment variable {reference[1]}, which is not set.")
            mask_from_now_on(secret)
            return secret

        if isinstance(value, SecretStr):
            return SecretStr(fill(key, value.get_secret_value()))
        return _REFERENCE.sub(value_of, value) if isinstance(value, str) and _REFERENCE.search(value) else value

    filled: Value = _each_leaf(settings, where, fill)
    return filled


def without_stored_credentials(recorded: Value) -> Value:
    """Replace each credential that the first release recorded with a variable that is named after its setting."""

    def replace(key: str, value: Any) -> Any:
        name = _snake_case(key.rpartition(".")[2]).upper()
        return f"${{env:RATCHET_{name}_SECRET}}" if _is_in_user_env(key) and _is_exposed(key, value) else value

    cleaned: Value = _each_leaf(recorded, "", replace)
    return cleaned
