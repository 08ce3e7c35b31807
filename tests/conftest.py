import os
import sys
from contextlib import suppress

import pytest

if sys.platform == "win32":

    class NoLinkError(OSError):
        """Windows asks for a right to make a symbolic link, and Wine makes none."""

    def symlink(target, path, *others, make=os.symlink):
        with suppress(OSError):
            make(target, path, *others)
        if not os.path.islink(path):
            raise NoLinkError

    os.symlink = symlink

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        try:
            return (yield)
        except NoLinkError:
            pytest.skip("needs symbolic links")
