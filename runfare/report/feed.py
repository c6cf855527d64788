"""Alerts as an Atom feed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runfare.catalog.links import web_url
from runfare.catalog.text import printable
from runfare.recommender.alerts.alert import Alert
from runfare.report.alert_wording import alert_lines, alert_link, alert_title


def atom_feed(alerts: Sequence[Alert], *, page_url: str | None, now: datetime) -> bytes:
    """The alerts are given newest first."""
    page = web_url(page_url) or "index.html"
    feed = Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _describe(feed, _urn(page), "runfare alerts", alerts[0].at if alerts else now, page)
    SubElement(SubElement(feed, "author"), "name").text = "runfare"
    for alert in alerts:
        entry = SubElement(feed, "entry")
        identity = _urn(_timestamp(alert.at, "microseconds"), alert.kind, alert.workload, alert.source)
        _describe(entry, identity, alert_title(alert), alert.at, page)
        if rent := alert_link(alert):
            SubElement(entry, "link", rel="related", href=printable(rent), title="Rent it")
        SubElement(entry, "category", term=alert.kind)
        SubElement(entry, "content", type="text").text = "\n".join(map(printable, alert_lines(alert)))
    indent(feed)
    document: bytes = tostring(feed, encoding="utf-8", xml_declaration=True)
    return document


def _describe(element: Element, identity: str, title: str, updated: datetime, page: str) -> None:
    SubElement(element, "id").text = identity
    SubElement(element, "title").text = printable(title)
    SubElement(element, "updated").text = _timestamp(updated, "seconds")
    SubElement(element, "link", rel="alternate", type="text/html", href=printable(page))


def _urn(*parts: str | None) -> str:
    """The same each time that the feed is written, so that a reader shows an alert once."""
    return uuid5(NAMESPACE_URL, ascii(("runfare", *parts))).urn


def _timestamp(moment: datetime, precision: str) -> str:
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
