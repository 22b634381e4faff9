import json

import pytest
from click.testing import CliRunner

from makeway.cli import main


@pytest.fixture
def simulate_command(tmp_path, monkeypatch):
    """Runs `makeway simulate` in an empty folder, after writing `files` there. A dict is written as JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, files=None, status=0):
        for name, content in (files or {}).items():
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        result = CliRunner().invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
