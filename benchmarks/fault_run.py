"""Runs runfare through crashes, damaged files, a full disk, broken servers and a soak test, on loopback. Linux only.

    python -m benchmarks.fault_run [kills] [damage] [disk] [servers] [soak] [--kills 100] [--cycles 1000] [--seed 1]

Prints what each part measured, and exits 1 if a check failed.
"""

import argparse
import logging
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.faults import damage, disk, kills, servers, soak
from benchmarks.faults.rig import Rig

PARTS = {"kills": kills.run, "damage": damage.run, "disk": disk.run, "servers": servers.run, "soak": soak.run}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # aiosmtpd logs each login, and each killed client
    parts = options.parts or list(PARTS)
    if "disk" in parts:
        disk.restart_with_private_mounts(["-m", "benchmarks.fault_run", *sys.argv[1:]])
    sys.exit(0 if all([run_part(name, options) for name in parts]) else 1)  # noqa: C419 (every part must run)


def run_part(name, options):
    print(f"{name}:", flush=True)
    with tempfile.TemporaryDirectory(prefix="runfare-faults-") as folder, Rig(Path(folder)) as rig:
        try:
            for finding in PARTS[name](rig, options):
                print(f"  {finding}", flush=True)
            print(f"  {rig.search_for_secrets()}", flush=True)
        except Exception:
            print(f"  FAILED\n{traceback.format_exc()}", flush=True)
            return False
    return True


if __name__ == "__main__":
    main()
