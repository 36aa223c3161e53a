"""Finds the nouns of product titles with the spaCy model that the original's reward uses."""

import tempfile
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.envs.downloads import download_file
from ratchet.storage.archives import unpack

MODEL = "en_core_web_sm"
MODEL_FILE = f"{MODEL}-3.8.0-py3-none-any.whl"
MODEL_URL = f"https://github.com/explosion/spacy-models/releases/download/{MODEL}-3.8.0/{MODEL_FILE}"
MODEL_SHA256 = "1932429db727d4bff3deed6b34cfc05df17794f4a52eeb26cf8928f7c1a0fb85"


def spacy_nouns(titles: Iterable[tuple[str, str]], shop: Path = Path()) -> Iterator[tuple[str, list[str]]]:
    """`shop` is the user's folder, which may hold the model's wheel."""
    import spacy

    with tempfile.TemporaryDirectory() as scratch:
        model = MODEL if find_spec(MODEL) else _unpacked_model(shop, Path(scratch))
        tagger = spacy.load(model, exclude=["parser", "ner", "lemmatizer"])
    for title, asin in tagger.pipe(titles, as_tuples=True):
        yield asin, [word.text.lower() for word in title if word.pos_ in ("NOUN", "PROPN")]


def _unpacked_model(shop: Path, scratch: Path) -> Path:
    """The model is not on PyPI, and spaCy's own command to download it needs pip."""
    if not (wheel := shop / MODEL_FILE).is_file():
        advice = f"WebShop's reward needs this spaCy model. You can also save it in {shop} by hand, and import again."
        wheel = download_file(MODEL_URL, scratch / MODEL_FILE, MODEL_SHA256, advice)
    unpack(wheel, scratch / "model")
    if config := min((scratch / "model").rglob("config.cfg"), default=None):
        return config.parent
    raise RatchetError(f"{wheel} holds no spaCy model.")
