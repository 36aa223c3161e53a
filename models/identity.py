from pathlib import Path

from transformers.utils.hub import cached_file

from ratchet.errors import RatchetError
from ratchet.files import content_digest


def model_identity(source: str) -> str:
    """What tells one model from another: a folder's content, or the revision that a hub name points to."""
    folder = Path(source)
    if folder.is_dir():
        if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
            raise RatchetError(f"{folder} is not a Hugging Face model folder: it has no config.json.")
        return content_digest(folder)
    try:
        config = cached_file(source, "config.json")
    except (OSError, ValueError) as error:
        raise RatchetError(
            f"model.name is {source!r}, which is neither a folder nor a model that Hugging Face gives out: "
            f"{str(error).splitlines()[0]}"
        ) from error
    return f"{source}@{Path(str(config)).parent.name}"
