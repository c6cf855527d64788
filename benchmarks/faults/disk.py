"""A disk that fills under a running daemon, leaving a different amount free each time so that another step fails."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

from filelock import FileLock

from tests.support.daemon import wait_for

_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_INSIDE = "FAULT_RUN_HAS_PRIVATE_MOUNTS"
_KIB_LEFT = (0, 8, 64, 512)


def restart_with_private_mounts(arguments):
    """There a tmpfs can be mounted without root, and no other process sees it."""
    if _INSIDE not in os.environ and shutil.which("unshare") and subprocess.call([*_UNSHARE, "true"]) == 0:
        os.execvpe("unshare", [*_UNSHARE, sys.executable, *arguments], os.environ | {_INSIDE: "1"})


def run(rig, options):
    rig.configure()
    mounted = _mount_small_disk(rig)
    yield "on a tmpfs of 64 MB" if mounted else "with RLIMIT_FSIZE, since no tmpfs can be mounted here"
    daemon, messages = rig.daemon(), set()
    rig.wait_until_received("job: rent")
    for kib in _KIB_LEFT:
        since = len(daemon.lines)
        with _filled(rig.data_dir, kib) if mounted else _limited(daemon.process.pid, kib):
            words = rig.move_price()
            failure = daemon.wait_for_line("the cycle failed", since=since)
            messages.add(failure.partition("again: ")[2].strip().replace(str(rig.data_dir), "DATA"))
            wait_for(lambda: rig.health(daemon) == 503, "/healthz to say so")
            if mounted and kib == 0:
                yield from _other_commands(rig)
        rig.wait_until_received(words, seconds=120)
        wait_for(lambda: rig.health(daemon) == 200, "/healthz to recover")
        assert rig.query("SELECT count(*) FROM price_history WHERE source = 'runpod'") == [(_KIB_LEFT.index(kib) + 2,)]
        yield f"{kib} KiB free: recovered without help; copies of the alert: {rig.times_received(words)}"
    yield from (f"the daemon said: {message}" for message in sorted(messages))
    assert daemon.stop() == 0


def _other_commands(rig):
    for command in (["refresh", "--quiet"], ["status"]):
        code, said = rig.run(*command)
        assert code == 1 and "no space" in " ".join(said.lower().split()) and "Traceback" not in said, said
    code, said = rig.run("recommend")
    assert code == 0, said
    yield "refresh and status exit 1 and name the cause; recommend still answers"


def _mount_small_disk(rig):
    rig.data_dir.mkdir()
    if _INSIDE not in os.environ or subprocess.call(["mount", "-t", "tmpfs", "-o", "size=64m", "none", rig.data_dir]):
        return False
    rig.cleanup.callback(subprocess.call, ["umount", rig.data_dir])
    return True


@contextmanager
def _filled(folder, kib_left):
    """Publishing first deletes an old snapshot to make room, so those are pinned by a second link."""
    ballast = folder / "ballast"
    ballast.mkdir()
    with FileLock(folder / "store.lock"):  # between two cycles, so that the amount left is exact
        for snapshot in (folder / "snapshots").glob("*.duckdb"):
            (ballast / snapshot.name).hardlink_to(snapshot)
        (ballast / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - kib_left * 1024))
    try:
        yield
    finally:
        shutil.rmtree(ballast)


@contextmanager
def _limited(pid, kib):
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE, (kib * 1024, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
