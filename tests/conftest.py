import os
import sys
from contextlib import suppress

import pytest


def pytest_collection_modifyitems(items):
    """The long builds start first, or one worker would be left alone with them at the end."""
    items.sort(key=lambda item: item.get_closest_marker("toolchain") is None)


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
