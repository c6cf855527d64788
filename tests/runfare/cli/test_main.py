import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support.cli import COMMAND


def test_a_misspelt_command_gets_the_nearest(cli):
    assert "did you mean 'recommend'" in cli("recomend", code=2).stderr


def test_ctrl_c_ends_a_query_that_would_run_for_days(cli):
    endless = "select count(*) from range(1000000000000000) where hash(range) = 3"
    with subprocess.Popen([*COMMAND, "sql", endless], cwd=cli.folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "No prices" in process.stderr.readline()
            time.sleep(1)  # into the query; sooner passes too
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read().strip()) == (1, "Aborted!")
        finally:
            process.kill()


def test_ctrl_c_while_starting_shows_no_traceback():
    script = """
import sys
from runfare.__main__ import main

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "click":
        raise KeyboardInterrupt

sys.addaudithook(interrupt)
main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (1, "Aborted!")


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["recommend", "--model", "7B"], 2, "needs tokens"),
        (["recommend", "--no-such-flag"], 2, "No such option"),
        (["sql", "select nothing"], 2, "nothing"),
    ],
)
def test_with_json_a_failure_is_json_too(cli, arguments, code, cause):
    done = cli(*arguments, "--json", code=code)
    assert cause in json.loads(done.stdout)["error"]["message"] and cause in done.stderr
    assert cli(*arguments, code=code).stdout == ""
