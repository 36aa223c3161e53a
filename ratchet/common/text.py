"""Escapes text from tasks, models, skills and servers, so that it is never read as markup or as a command."""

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
    """Replace the control characters that a terminal would obey with escapes in JSON's style."""
    return _COMMANDS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def for_spreadsheet(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def for_chat_server(text: str) -> str:
    """Break common chat-template markers with a space, so that a server does not read them as special tokens."""
    return _CHAT_MARKER.sub(r"\1 ", text)


def for_markdown(text: str) -> str:
    """Escape Markdown's special characters, and put the text on one line so that it fits a table's cell."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", _on_one_line(text))


def for_latex(text: str) -> str:
    return _on_one_line(text).translate(_LATEX)


def _on_one_line(text: str) -> str:
    return " ".join(for_terminal(text).split())
