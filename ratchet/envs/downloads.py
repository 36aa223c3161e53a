"""Where the official files are, and how they are fetched."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pooch

from ratchet.errors import RatchetError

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
BY_HAND = {
    "webshop": "WebShop's files are on Google Drive, with no stable address. From the links in the README of "
    "github.com/princeton-nlp/WebShop, save items_shuffle.json, items_ins_v2.json (or their _1000 versions) and "
    "items_human_ins.json in one folder, then run `ratchet data import webshop DIR`."
}


def download(data: str, folder: Path, mirror: str | None, checksums: Mapping[str, str]) -> list[Path]:
    """A file appears in `folder` only once it is whole and matches its SHA-256, if it was given one."""
    if data in BY_HAND:
        raise RatchetError(BY_HAND[data])
    urls = {name: f"{mirror.rstrip('/')}/{name}" if mirror else url for name, url in SOURCES[data].items()}
    if unknown := checksums.keys() - urls.keys():
        raise RatchetError(f"--sha256 names {min(unknown)!r}, and the files are {', '.join(urls)}.")
    pooch.get_logger().setLevel(logging.ERROR)
    registry = {name: checksums.get(name) for name in urls}
    fetcher = pooch.create(folder, base_url="", registry=registry, urls=urls, retry_if_failed=RETRIES)
    files = []
    for name, url in urls.items():
        try:
            files.append(Path(fetcher.fetch(name, downloader=pooch.HTTPDownloader(progressbar=True, timeout=60))))
        except (OSError, ValueError) as error:
            raise RatchetError(
                f"Cannot download {url}: {error}\n"
                f"You can also save it by hand and run `ratchet data import {data} DIR`."
            ) from error
    return files
