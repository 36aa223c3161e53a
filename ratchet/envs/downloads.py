"""Where the official files are, and how they are fetched."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pooch

from ratchet.common.errors import RatchetError

RETRIES = 3
_GITHUB_FILE = "https://raw.githubusercontent.com"
_SEARCH_R1 = "https://huggingface.co/datasets/PeterJinGo/nq_hotpotqa_train/resolve/main"
# For each data folder, the name that each file gets and its address.
SOURCES = {
    "alfworld": {
        "json_2.1.3_tw-pddl.zip": "https://github.com/alfworld/alfworld/releases/download/0.4.2/json_2.1.3_tw-pddl.zip"
    },
    "searchqa": {name: f"{_SEARCH_R1}/{name}" for name in ("train.parquet", "test.parquet")},
    "deepsearch": {
        "browse_comp_test_set.csv": "https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv"
    },
    "aime": {
        "aime24.jsonl": f"{_GITHUB_FILE}/QwenLM/Qwen2.5-Math/a45202bd16f1ec06f433442dc1152d0074773465"
        "/evaluation/data/aime24/test.jsonl",
        "aime25.jsonl": f"{_GITHUB_FILE}/RUC-NLPIR/ARPO/a95cd0894b53e97595845bd680ed7e85524a2244"
        "/evaluation/data/aime25/test.jsonl",
    },
}
# These are the addresses in setup.sh of github.com/princeton-nlp/WebShop.
_WEBSHOP_FILES = {
    "items_shuffle_1000.json": "1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib",
    "items_ins_v2_1000.json": "1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu",
    "items_shuffle.json": "1A2whVgOO0euk5O13n2iYDM0bQRkkRduB",
    "items_ins_v2.json": "1s2j6NgHljiZzQNL3veZaAiyW_qDEgBNi",
    "items_human_ins.json": "14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O",
}
BY_HAND = {
    "webshop": "WebShop's files are on Google Drive, which asks for a confirmation in the browser.\n"
    + "".join(f"  {name:<24} https://drive.google.com/uc?id={key}\n" for name, key in _WEBSHOP_FILES.items())
    + "Save either the two _1000 files or the two full ones in one folder, with items_human_ins.json if you want "
    "human goals. Then run `ratchet data import webshop DIR`."
}


def download(data: str, folder: Path, mirror: str | None, checksums: Mapping[str, str]) -> list[Path]:
    """A file appears in `folder` only once it is whole and matches its SHA-256, if it was given one."""
    if data in BY_HAND:
        raise RatchetError(BY_HAND[data])
    urls = {name: f"{mirror.rstrip('/')}/{name}" if mirror else url for name, url in SOURCES[data].items()}
    if unknown := checksums.keys() - urls.keys():
        raise RatchetError(f"--sha256 names {min(unknown)!r}, and the files are {', '.join(urls)}.")
    by_hand = f"You can also save it by hand and run `ratchet data import {data} DIR`."
    return [download_file(url, folder / name, checksums.get(name), by_hand) for name, url in urls.items()]


def download_file(url: str, path: Path, sha256: str | None, advice: str) -> Path:
    """`advice` is a sentence that ends the message if the download fails."""
    pooch.get_logger().setLevel(logging.ERROR)
    registry, urls = {path.name: sha256}, {path.name: url}
    fetcher = pooch.create(path.parent, base_url="", registry=registry, urls=urls, retry_if_failed=RETRIES)
    try:
        return Path(fetcher.fetch(path.name, downloader=pooch.HTTPDownloader(progressbar=True, timeout=60)))
    except (OSError, ValueError) as error:
        raise RatchetError(f"Cannot download {url}: {error}\n{advice}") from error
