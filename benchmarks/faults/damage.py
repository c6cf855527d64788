"""Each block of the store is damaged in turn, and each file of the data folder removed in turn, before a refresh."""

import shutil
from collections import Counter

from benchmarks.big_store import build_history
from tests.support.damage import blocks, spoil

_ROWS = 300_000
# Reads every column. An open span's end is left out, since the next refresh sets it.
_HISTORY = """
    SELECT count(*), sum(hash(source, sku, usd_per_hour, available, valid_from)),
        sum(hash(valid_to)) FILTER (valid_to <= '{0}')
    FROM price_history WHERE valid_from <= '{0}'
"""


def run(rig, options):
    rig.configure()
    rig.run("refresh")
    build_history(rig.data_dir, _ROWS)
    for _ in range(3):
        _refresh(rig)
    ((last,),) = rig.query("SELECT max(collected_at)::VARCHAR FROM collections")
    trial = _Trial(rig, _HISTORY.format(last))
    store = rig.data_dir / "store.duckdb"
    yield f"{trial.history[0][0]:,} spans in {len(blocks(store))} blocks"

    def after_upgrade(block):
        spoil(store, block)
        (rig.data_dir / "store.checked").unlink()

    def with_snapshot(block):
        for path in (store, (rig.data_dir / "prices.duckdb").resolve()):
            spoil(path, block)

    every_block = list(blocks(store))
    yield trial.each("a file or folder removed", sorted(rig.data_dir.rglob("*")), _remove)
    yield trial.each("64 bytes of a block", every_block, lambda block: spoil(store, block, b"\xa5" * 64))
    yield trial.each("1 byte of a block, with no record of earlier checks", every_block, after_upgrade)
    yield trial.each("1 byte of a block of both the store and the newest snapshot", every_block, with_snapshot, lose=1)


class _Trial:
    def __init__(self, rig, history_sql):
        self._rig, self._sql = rig, history_sql
        self._saved = shutil.copytree(rig.data_dir, rig.folder / "saved", symlinks=True)
        self.history = rig.query(history_sql)
        self._price = rig.runpod.usd_per_hour

    def each(self, name, places, damage, lose=0):
        """`lose` is how many of the last cycles' spans may be gone."""
        outcomes = Counter(self._outcome(place, damage, lose) for place in places)
        return f"{name}, {len(places)} times: " + ", ".join(f"{count} {what}" for what, count in outcomes.items())

    def _outcome(self, place, damage, lose):
        rig = self._rig
        shutil.rmtree(rig.data_dir)
        shutil.copytree(self._saved, rig.data_dir, symlinks=True)
        rig.runpod.usd_per_hour, told = self._price, len(rig.webhook_alerts)
        damage(place)
        said = _refresh(rig)
        history = rig.query(self._sql)
        lost = self.history[0][0] - history[0][0]
        assert history == self.history or 0 < lost <= lose, f"{place}: the history changed by {lost} spans: {said}"
        current = rig.query("SELECT usd_per_hour FROM current_prices WHERE source = 'runpod'")
        assert current == [(rig.runpod.usd_per_hour,)], f"{place}: the new price was not stored"
        restored = "was restored" in said
        alerted = any(alert["kind"] == "store" for alert in rig.webhook_alerts[told:])
        assert restored == alerted, f"{place}: said and alerted differ: {said}"
        assert not lost or "is lost" in said, f"{place}: a loss was not reported: {said}"
        return ("restored, less the last cycle" if lost else "restored whole") if restored else "did no harm"


def _refresh(rig):
    rig.move_price()
    code, said = rig.run("refresh", "--quiet")
    assert code == 0, said
    return " ".join(said.split())


def _remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
