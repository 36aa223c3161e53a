"""An agent that is written with the `openai` library, and knows nothing of Ratchet.

Copy this file, my-agent.yaml and teams.jsonl beside params.yaml.
"""

from typing import Any

from openai import OpenAI

QUESTION = "Which product is this message about? Reply with one word.\n\n"


def solve(row: dict[str, Any], base_url: str) -> float:
    with OpenAI(base_url=base_url, api_key="unused") as client:
        messages = [{"role": "user", "content": QUESTION + row["prompt"]}]
        reply = client.chat.completions.create(model="any", messages=messages, max_tokens=6, stop=".")
    return float(row["product"] in reply.choices[0].message.content.lower())
