"""kill -9 at random moments, in `refresh` and in the daemon by turns, each time after a price move."""

import json
import random
import signal
import time
from collections import Counter

from tests.support.daemon import wait_for

_FACTS = {
    "price": "SELECT source, usd_per_hour, epoch_us(valid_from) FROM price_history",
    "alert": "SELECT id, kind, total_usd FROM alerts",
}


def run(rig, options):
    rig.configure()
    rng, checker = random.Random(options.seed), _Checker(rig)
    rig.run("refresh")
    seconds, kills = _time_a_refresh(rig), 0
    while kills < options.kills:
        process = _begin(rig, "daemon" if kills % 2 else "refresh")
        time.sleep(rng.uniform(0, seconds))
        process.kill()
        code, said = rig.finish(process)
        assert code in (0, -signal.SIGKILL), said
        if code:
            kills += 1
            checker.inspect()
            if kills % 20 == 0:  # the machine's speed varies
                seconds = _time_a_refresh(rig)
            if kills % 100 == 0 and kills < options.kills:
                yield f"{kills} kills so far"
    _time_a_refresh(rig)
    yield f"{kills} kills; the store and the snapshot opened after each"
    yield "what the kills found: " + ", ".join(f"{count} {stage}" for stage, count in checker.stages.most_common())
    yield from checker.summary()


def _begin(rig, command):
    """Returns at the process's first request: until then it has only been importing."""
    rig.move_price()
    asked, process = len(rig.runpod.server.requests), rig.start(command)
    wait_for(lambda: len(rig.runpod.server.requests) > asked, "the first request", seconds=600)
    return process


def _stored_price(store):
    return store.sql("SELECT usd_per_hour FROM current_prices WHERE source = 'runpod'").fetchall()[0][0]


def _time_a_refresh(rig):
    time.sleep(1)  # else it would include the pause between two Slack messages
    process, began = _begin(rig, "refresh"), time.monotonic()
    code, said = rig.finish(process)
    assert code == 0, said
    return time.monotonic() - began


class _Checker:
    def __init__(self, rig):
        self._rig = rig
        self._committed = {name: set() for name in _FACTS}
        self._allowed_repeats = (
            Counter()
        )  # by channel and title: copies that arrived, but that a kill kept from being recorded
        self.stages = Counter()

    def inspect(self):
        published = set(self._rig.query(_FACTS["alert"]))
        with self._rig.store_copy() as store:
            self._check_nothing_lost(store)
            waiting = store.sql("SELECT channel, payload FROM internal.outbox").fetchall()
            price = self._check_alert_matches_price(store)
        unrecorded = False
        for channel, payload in waiting:
            title = json.loads(payload)["title"]
            copies = self._rig.times_received(title)[channel]
            if copies > self._allowed_repeats[channel, title]:
                self._allowed_repeats[channel, title] += 1  # each kill allows one repeat
                unrecorded = True
        self.stages[self._stage(price, published, waiting, unrecorded)] += 1
        self._rig.runpod.usd_per_hour = price  # the next move starts from what is stored

    def summary(self):
        with self._rig.store_copy() as store:
            self._check_nothing_lost(store)
            assert not store.sql("FROM internal.repairs").fetchall(), "a kill was taken for damage"
            sent = dict(store.sql("SELECT channel, sum(alerts) FROM deliveries WHERE ok GROUP BY ALL").fetchall())
        alerts, titles = (
            len(self._committed["alert"]),
            {alert["id"]: alert["title"] for alert in self._rig.webhook_alerts},
        )
        assert len(titles) == alerts, f"the webhook has {len(titles)} of {alerts} alerts"
        assert sent == dict.fromkeys(("slack", "email", "webhook"), alerts), f"{alerts} alerts, but sent: {sent}"
        repeats = 0
        for title in titles.values():
            for channel, copies in self._rig.times_received(title).items():
                assert copies <= 1 + self._allowed_repeats[channel, title], (
                    f"{channel} got {copies} copies of {title!r}"
                )
                repeats += max(copies - 1, 0)
        yield f"{len(self._committed['price'])} prices and {alerts} alerts committed; none lost, all sent to 3 channels"
        yield f"{repeats} repeats, each after a kill between sending and recording"

    def _check_nothing_lost(self, store):
        for name, sql in _FACTS.items():
            stored = set(store.sql(sql).fetchall())
            assert self._committed[name] <= stored, f"lost a {name}: {self._committed[name] - stored}"
            self._committed[name] = stored

    def _check_alert_matches_price(self, store):
        """An alert is committed with its price, or neither is."""
        price = _stored_price(store)
        announced = max(self._committed["alert"])[2]
        assert abs(price * 100 / announced - 1) < 0.05, f"the price is {price}, and the last alert says {announced}"
        return price

    def _stage(self, price, published, waiting, unrecorded):
        if unrecorded:
            return "sent but not recorded"
        if price != self._rig.runpod.usd_per_hour:
            return "not yet committed"
        if published != self._committed["alert"]:
            return "committed but not published"
        return "published but not sent" if waiting else "sent and recorded"
