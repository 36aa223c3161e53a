"""Keys and passwords are found by where they stand: in an address, or in a variable that is named as one."""

import logging
import os
import re
from typing import Any

MASK = "***"
_SECRET_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|AUTH_STRING)$")
_SHORTEST_SECRET = 8
# A password may hold any character, even a slash or an @ that its owner forgot to encode.
_USER = re.compile(r"(?<=://)(?!git@)(?:[^\s/:@]*:(?!\d+(?:[/?#]|\s|$))\S{1,500}|[^\s/:@]+)(?=@)")
# Many an ordinary parameter ends in `key` or `token`, as `sort_key` does.
_PURPOSE = "api|access|app|auth|id|private|refresh|secret|security|subscription"
_KEY_OR_TOKEN = rf"(?:[\w-]{{0,20}}(?:{_PURPOSE})[_-]?)?(?:key|token)"
_QUERY = re.compile(
    rf"(?i)([?&](?:{_KEY_OR_TOKEN}|[\w-]{{0,40}}(?:secret|password|pwd|sig|signature|credential))=)[^\s&'\"]+"
)
_also_secret: set[str] = set()


def without_credentials(text: str) -> str:
    """Return the text with the user, the password and the keys of every address in it masked."""
    return _QUERY.sub(rf"\1{MASK}", _USER.sub(MASK, text))


def mask_from_now_on(secret: str) -> None:
    """Mask this value in all later messages, even if its variable is not named like a secret."""
    _also_secret.add(secret)


def secret_variables() -> list[str]:
    values = (os.environ.get(name, "").strip() for name in filter(_SECRET_VARIABLE.search, list(os.environ)))
    # Such a variable may also name the file that holds the key. Path.exists would raise for a long token.
    secrets = [value for value in values if not os.path.exists(value)]  # noqa: PTH110
    return [secret for secret in (*secrets, *_also_secret) if len(secret) >= _SHORTEST_SECRET]


def without_secrets(text: str) -> str:
    for secret in secret_variables():
        text = text.replace(secret, MASK)
    return without_credentials(text)


def mask_logs() -> None:
    """Mask secrets in every library's logs. Prefect keeps failed tasks' tracebacks, which may quote an address."""
    make_record = logging.getLogRecordFactory()

    def masked_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            return record
        if (masked := without_secrets(message)) != message:
            record.msg, record.args = masked, ()
        if record.exc_info:
            shown = logging.Formatter().formatException(record.exc_info)
            if (masked := without_secrets(shown)) != shown:
                record.exc_info, record.exc_text = None, masked
        return record

    if getattr(make_record, "__name__", "") != masked_record.__name__:
        logging.setLogRecordFactory(masked_record)
