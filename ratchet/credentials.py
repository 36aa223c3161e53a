"""Keys and passwords are found by where they stand: in an address, or in a variable that is named as one."""

import logging
import os
import re
from typing import Any

MASK = "***"
SECRET_NAME = re.compile(r"(?i)(?:(?:api|access|secret)[_-]?key|(?:access|api|auth|hf)_token|password|_secret)$")
_SECRET_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|AUTH_STRING)$")
_SHORTEST_SECRET = 8
# A password may hold any character, even a slash or an @ that its owner forgot to encode.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+(?:[/?#]|\s|$))\S{1,500}|[^\s/:@]+)(?=@)")
_QUERY = re.compile(r"(?i)([?&][\w-]{0,40}(?:key|token|secret|password|pwd|sig|signature|credential)=)[^\s&'\"]+")


def without_credentials(text: str) -> str:
    """With the user, the password and the keys of every address masked."""
    return _QUERY.sub(rf"\1{MASK}", _USER.sub(MASK, text))


def without_secrets(text: str) -> str:
    for name in filter(_SECRET_VARIABLE.search, list(os.environ)):
        if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(value, MASK)
    return without_credentials(text)


def mask_logs() -> None:
    """Of every library. Prefect keeps the tracebacks of failed tasks, whose causes may quote an address."""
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
