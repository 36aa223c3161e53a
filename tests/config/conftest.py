import shutil

import pytest

from ratchet.config.loading import PARAMS_TEMPLATE


@pytest.fixture
def root(tmp_path):
    shutil.copy(PARAMS_TEMPLATE, tmp_path)
    return tmp_path
