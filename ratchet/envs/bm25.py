"""A BM25 index on disk that ranks as Lucene does. Processes share it through memory maps.

Lucene rounds each document's length to one byte. Libraries that keep the true length put another product first for
about 3% of WebShop's queries, which is why the weights are computed here.
"""

import hashlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import Stemmer
from scipy.sparse import csr_array

K1, B = 0.9, 0.4
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "
        "this to was will with",
    )
)
# Unicode's word rule: some marks stay between letters and others between digits, and an emoji is a word.
_WORD = re.compile(
    r"\w+(?:(?:(?<=[^\W\d])['\u2019.:](?=[^\W\d])|(?<=\d)[.,;'](?=\d))\w+)*|[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]"
)
_POSSESSIVE = re.compile(r"['\u2019]s\b")
_ARRAYS = ("hashes", "columns", "starts", "documents", "weights", "size")


@lru_cache(maxsize=1 << 18)
def _stem(word: str) -> str:
    """Porter's published algorithm, with the three departures that his own code and Lucene make."""
    if len(word) <= 2:
        return word
    stemmer = Stemmer.Stemmer("porter", 0)
    stem = str(stemmer.stemWord(word))
    if stem.endswith("bli"):
        return str(stemmer.stemWord(stem[:-1] + "e"))
    return stem[:-1] if stem.endswith("logi") else stem


def terms(text: str) -> list[str]:
    return [_stem(word) for word in _WORD.findall(_POSSESSIVE.sub("", text.lower())) if word not in _STOP_WORDS]


def _hash(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(), digest_size=8).digest(), signed=True)


def stored_length(length: int) -> int:
    """Round a document's length as Lucene does: it is exact up to 24, and keeps four significant bits above."""
    dropped = max((length - 24).bit_length() - 4, 0)
    return length if length < 24 else 24 + ((length - 24) >> dropped << dropped)


def build_index(texts: Iterable[str], folder: Path) -> None:
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    term_ids, frequencies, starts, lengths = array("i"), array("f"), array("q", [0]), array("i")
    for text in texts:
        counts = Counter(terms(text))
        term_ids.extend(map(vocabulary.__getitem__, counts))
        frequencies.extend(counts.values())
        starts.append(len(term_ids))
        lengths.append(counts.total())
    # SciPy would widen every term id to the type of the row starts.
    narrow_starts = np.asarray(starts, dtype=np.int32 if len(term_ids) < 2**31 else np.int64)
    postings = csr_array((frequencies, term_ids, narrow_starts), shape=(len(lengths), len(vocabulary))).tocsc()
    del term_ids, frequencies
    relative_lengths = np.array([stored_length(length) for length in lengths]) * len(lengths) / max(sum(lengths), 1)
    damping = (K1 * (1 - B + B * relative_lengths)).astype(np.float32)
    postings.data /= postings.data + damping[postings.indices]
    hashes = np.array([_hash(term) for term in vocabulary], dtype=np.int64)
    order = np.argsort(hashes)
    folder.mkdir(exist_ok=True)
    arrays = (hashes[order], order, postings.indptr, postings.indices, postings.data, np.array([len(lengths)]))
    for name, values in zip(_ARRAYS, arrays, strict=True):
        np.save(folder / f"{name}.npy", values)


class Index:
    def __init__(self, folder: Path) -> None:
        self._hashes, self._columns, self._starts, self._documents, self._weights, [self._size] = (
            np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS
        )

    def search(self, query: str, limit: int) -> list[int]:
        """Return the numbers of the best documents that share a term with the query. Ties go to the earlier one."""
        scores = np.zeros(self._size)
        for wanted in map(_hash, terms(query)):
            place = np.searchsorted(self._hashes, wanted)
            if place < len(self._hashes) and self._hashes[place] == wanted:
                start, end = self._starts[self._columns[place] : self._columns[place] + 2]
                rarity = np.log(1 + (self._size - (end - start) + 0.5) / (end - start + 0.5))
                scores[self._documents[start:end]] += rarity * self._weights[start:end]
        matches = np.flatnonzero(scores)
        if len(matches) > limit:
            matches = matches[scores[matches] >= np.partition(scores[matches], -limit)[-limit]]
        return [int(number) for number in matches[np.argsort(-scores[matches], kind="stable")][:limit]]
