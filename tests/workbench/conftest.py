import pytest

from matcher.cli import main


@pytest.fixture
def match(capfd, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        printed = "".join(capfd.readouterr())
        assert "Traceback" not in printed and "internal error" not in printed
        return exited.value.code, printed

    return run
