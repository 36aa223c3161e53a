import shutil
from contextlib import closing
from pathlib import Path

from ratchet.envs.data import DataFolder
from ratchet.envs.webshop import catalogue
from ratchet.envs.webshop.env import open_shop
from ratchet.envs.webshop.pinning import pin


def import_shop(source: Path, destination: DataFolder) -> str:
    """Copy the files, pin what is drawn at random, build the store and index, and return a summary."""
    source = catalogue.shop_root(source)
    required = [catalogue.find_file(source, names) for names in (catalogue.PRODUCTS, catalogue.INSTRUCTIONS)]
    optional = (catalogue.HUMAN_INSTRUCTIONS, catalogue.PRICES, catalogue.GOALS, catalogue.TITLE_NOUNS)
    for path in (*required, *(source / name for name in optional if (source / name).is_file())):
        shutil.copyfile(path, destination.path / path.name)
    pin(destination.path)
    with closing(open_shop(destination)) as shop:
        synthetic, human = (sum(1 for _ in shop.goal_summaries(kind)) for kind in ("synthetic", "human"))
        return f"{shop.product_count():,} products, {synthetic:,} synthetic and {human:,} human goals"
