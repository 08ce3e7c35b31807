import os
import sys
from contextlib import suppress

import pytest

if sys.platform == "win32":

    @pytest.fixture(autouse=True)
    def skip_without_links(monkeypatch):
        """Windows asks for a right to make a symbolic link, and Wine makes none."""

        def symlink(target, path, *others, make=os.symlink):
            with suppress(OSError):
                make(target, path, *others)
            if not os.path.islink(path):
                pytest.skip("needs symbolic links")

        monkeypatch.setattr(os, "symlink", symlink)
