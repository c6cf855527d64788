"""Outbox entries that travel as one message."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec import Struct

from runfare.notify.payload import Digest, Notice
from runfare.storage.outbox import Entry


class Parcel(Struct, frozen=True, kw_only=True):
    """Alerts, one digest, or with neither a test message."""

    id: str  # the same for the same content, so that a receiver can drop a repeat
    entries: list[Entry] = []
    notices: list[Notice] = []
    digest: Digest | None = None

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Parcel":
        if entries[0].kind == "digest":
            digest = msgspec.json.decode(entries[0].payload, type=Digest)
            return cls(id=digest.id, entries=list(entries), digest=digest)
        notices = [msgspec.json.decode(entry.payload, type=Notice) for entry in entries]
        content = " ".join([entries[0].channel, *sorted(notice.id for notice in notices)])
        return cls(id=sha256(content.encode()).hexdigest()[:32], entries=list(entries), notices=notices)

    @property
    def kind(self) -> str:
        return self.entries[0].kind if self.entries else "test"

    @property
    def workloads(self) -> list[str]:
        if self.digest:
            return [winner.workload for winner in self.digest.winners]
        return list(dict.fromkeys(notice.workload for notice in self.notices if notice.workload))

    @property
    def summary(self) -> str:
        return "a digest" if self.digest else "1 alert" if len(self.notices) == 1 else f"{len(self.notices)} alerts"

    def halves(self) -> list["Parcel"]:
        """Each topic stays together as far as it can, and in order."""
        first_seen = {topic: place for place, topic in enumerate(dict.fromkeys(n.topic for n in self.notices))}
        pairs = sorted(zip(self.entries, self.notices, strict=True), key=lambda pair: first_seen[pair[1].topic])
        entries = [entry for entry, _ in pairs]
        middle = len(entries) // 2
        return [Parcel.of(entries[:middle]), Parcel.of(entries[middle:])]


def batches(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The entries that may share a message: the freshest news last, and then any mail for only some recipients."""
    groups: dict[tuple[tuple[str, ...], str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((tuple(entry.only_to or ()), entry.kind), []).append(entry)
    return sorted(groups.values(), key=lambda batch: (batch[0].only_to is not None, batch[-1].id))
