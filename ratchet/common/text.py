"""Text from tasks, models, skills and servers stays text, wherever it is shown."""

import re

# Control characters but for tab and newline, halves of surrogate pairs, and marks that reorder a line.
_COMMANDS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_CHAT_MARKER = re.compile(r"(<(?=[|\uff5c]|/?s>|(?:start|end)_of_turn>|[be]os>)|\[(?=/?INST\]))")
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "#$%&_{}"}
    # A bracket or a star that begins a row would be read as an argument of the line break before it.
    | {symbol: f"{{{symbol}}}" for symbol in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def for_terminal(text: str) -> str:
    """What a terminal would obey is spelled out, as JSON spells it."""
    return _COMMANDS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def for_spreadsheet(cell: str) -> str:
    """A leading apostrophe keeps a cell from being taken for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def for_chat_server(text: str) -> str:
    """A server applies its own tokenizer, so all that can be done is to break the usual markers with a space."""
    return _CHAT_MARKER.sub(r"\1 ", text)


def for_markdown(text: str) -> str:
    """On one line, as a table's cell must be."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", _on_one_line(text))


def for_latex(text: str) -> str:
    return _on_one_line(text).translate(_LATEX)


def _on_one_line(text: str) -> str:
    return " ".join(for_terminal(text).split())
