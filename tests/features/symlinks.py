from pathlib import Path

import pytest


def create_symlink(path, target):
    try:
        Path(path).symlink_to(Path(target).absolute(), target_is_directory=True)
    except OSError:
        pytest.skip("this account can't create symbolic links")
