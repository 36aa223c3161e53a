"""Two tools of which the second needs the result of the first, and their reward.

Copy this file, desk.yaml and teams.jsonl beside params.yaml. `python desk.py` writes the tasks and demonstrations.
"""

import json
import random
from itertools import product
from pathlib import Path
from typing import Any

FIRST_NAMES = "Ann Ben Carl Dora Eric Fay Gus Helen Ivan Jane Karl Lisa Mark Nina Oscar Paul Rose Sam Tina Victor"
LAST_NAMES = "Adams Baker Clark Davis Evans Ford Green Hill Jones King Lee Moore Nash Owen Price Reed Smith Wood Young"
REQUESTS = ("Please cancel my order.", "I no longer want what I ordered.", "Stop my order, please.")


def lookup(customer: str, row: dict[str, Any]) -> str:
    """Find the number of a customer's order."""
    if customer != row["customer"]:
        raise KeyError(customer)
    return f"order {row['order']}"


def cancel(order: int, state: dict[str, Any]) -> str:
    """Cancel an order."""
    state.setdefault("cancelled", []).append(order)
    return "done"


def solved(row: dict[str, Any], messages: list[dict[str, Any]], state: dict[str, Any]) -> float:
    return float(state.get("cancelled") == [row["order"]])


def demonstration(row: dict[str, Any]) -> dict[str, Any]:
    def call(name: str, result: str, **arguments: object) -> list[dict[str, Any]]:
        calls = [{"type": "function", "function": {"name": name, "arguments": arguments}}]
        return [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "content": result}]

    messages = [
        {"role": "user", "content": row["prompt"]},
        *call("lookup", f"order {row['order']}", customer=row["customer"]),
        *call("cancel", "done", order=row["order"]),
        {"role": "assistant", "content": "It is cancelled."},
    ]
    return {"id": row["id"], "messages": messages}


def write_files(folder: Path) -> None:
    rng, rows = random.Random(0), []
    for number, (first, last, request) in enumerate(product(FIRST_NAMES.split(), LAST_NAMES.split(), REQUESTS)):
        customer = f"{first} {last}"
        # No customer is in two splits, and the order's number is nowhere in the prompt.
        split = random.Random(customer).choices(["train", "validation", "test"], [8, 1, 1])[0]
        row = {"id": number, "prompt": f"This is {customer}. {request}", "split": split}
        rows.append(row | {"customer": customer, "order": rng.randrange(100, 500)})
    shown = [demonstration(row) for row in rows if row["split"] == "train"]
    for name, lines in (("tickets.jsonl", rows), ("ticket-demonstrations.jsonl", shown)):
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    write_files(Path(__file__).parent)
