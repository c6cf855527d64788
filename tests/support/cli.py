"""The real command line, run as a process in a folder of its own."""

import json
import subprocess
import sys
import textwrap

COMMAND = [sys.executable, "-m", "runfare"]


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self.data_dir = folder / "data"

    def write(self, name, text):
        path = self.folder / name
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def configure(self, text):
        return self.write("runfare.toml", text)

    def __call__(self, *arguments, code=0, stdin=None):
        command = [*COMMAND, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def sql(self, query):
        return json.loads(self("sql", "--format", "json", query).stdout)
