import os

import openai
import pytest

from ratchet.envs.chat.published import PublishedConversation
from ratchet.storage.tables import read_rows
from ratchet.tasks.serving.recorder import DAYS_UNRATED, ConversationRecorder
from tests.serving.test_endpoint import script

pytestmark = pytest.mark.xdist_group("serving")
TALK = [{"role": role, "content": text} for role, text in (("user", "1 + 1?"), ("assistant", "2"), ("user", "2 + 2?"))]


def rate(client, completion_id, rating=1):
    return client.post("/ratings", cast_to=object, body={"id": completion_id, "rating": rating})


def test_a_rated_conversation_reaches_the_inbox_and_teaches_only_its_last_reply(serve, tmp_path, monkeypatch):
    script(monkeypatch, "Four.")
    client = serve("sums", recorder=ConversationRecorder(tmp_path))
    whole, unrated = (client.chat.completions.create(model="any", messages=TALK) for _ in range(2))
    streamed = list(client.chat.completions.create(model="sums", messages=TALK, stream=True))
    cut = client.chat.completions.create(model="sums", messages=TALK, max_tokens=2)
    assert list(tmp_path.glob("sums/*.jsonl")) == []
    rate(client, whole.id, True), rate(client, streamed[0].id, 0.25)
    rows = [row for file in tmp_path.glob("sums/*.jsonl") for _, row in read_rows(file)]
    assert [(row["id"], row["rating"]) for row in rows] == [(whole.id, 1), (streamed[0].id, 0.25)]
    recorded = PublishedConversation.of(rows[0])
    assert (recorded.taught, recorded.messages[3]["content"]) == ((3,), whole.choices[0].message.content)

    for error, completion_id, rating in (
        (openai.NotFoundError, whole.id, 1),
        (openai.NotFoundError, cut.id, 1),
        (openai.BadRequestError, unrated.id, 5),
        (openai.BadRequestError, "../sums/a", 1),
    ):
        with pytest.raises(error):
            rate(client, completion_id, rating)
    [waiting] = tmp_path.glob(".unrated/*.json")
    os.utime(waiting, (long_ago := waiting.stat().st_mtime - 86400 * DAYS_UNRATED - 1, long_ago))
    ConversationRecorder(tmp_path)
    assert not waiting.exists()


def test_nothing_is_recorded_unless_that_is_asked_for(home, serve):
    client, before = serve("sums"), set(home.root.rglob("*.json*"))
    answer = client.chat.completions.create(model="sums", messages=TALK)
    with pytest.raises(openai.NotFoundError, match="records nothing"):
        rate(client, answer.id)
    assert set(home.root.rglob("*.json*")) == before
