"""Alerts as plain text, which each output escapes itself, and as an Atom feed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runfare.catalog.providers import display_name
from runfare.recommender.alerts.alert import Alert, WatchedOffer
from runfare.recommender.alerts.change import same_setup
from runfare.recommender.plan import Plan
from runfare.util.formatting import duration, percent, usd
from runfare.util.text import printable, web_url

_WATCH_CAUSES = {  # when it is met, and when it ends
    "price": ("a price fell, or the offer is new", "the price rose"),
    "stock": ("it is back in stock", "the last offer is sold out or gone"),
    "stale": ("its source is answering again", "the last offer's source is down, so its price is stale"),
    "config": ("the watch is new or was edited", "the watch or a discount was edited"),
}


def alert_title(alert: Alert) -> str:
    """What changed, on one line."""
    if alert.kind == "source":
        return printable(f"Price source {alert.source} is {'back' if alert.recovered else 'down'}")
    if alert.kind == "watch":
        return printable(f"{alert.watch or 'A watch'}: {_watch_text(alert)}")
    if alert.kind == "store":
        return "runfare repaired its price history"
    return printable(f"{alert.workload}: {_change_text(alert)}")


def alert_lines(alert: Alert) -> list[str]:
    """The cause, the new and previous plans, and the fallback."""
    if alert.kind == "source":
        lines = _source_lines(alert)
    elif alert.kind == "watch":
        lines = _watch_lines(alert)
    elif alert.kind == "store":
        lines = [alert.detail or "See `runfare status`."]
    else:
        plans = {"Now": alert.plan, "Before": alert.previous, "If it sells out": alert.plan and alert.fallback}
        lines = [_why(alert), alert.detail or ""]
        lines += [f"{label}: {_figures(plan)}" for label, plan in plans.items() if plan]
    return [printable(line) for line in lines if line]


def alert_link(alert: Alert) -> str | None:
    """Where to rent the plan, or the offer that meets the watch."""
    subject = alert.plan or (None if alert.recovered else alert.offer)
    return web_url(subject.url) if subject else None


def offer_name(offer: WatchedOffer) -> str:
    details = [offer.tier] * (offer.tier != "on-demand") + ["size unconfirmed"] * (not offer.size_known)
    name = f"{offer.gpu_count * offer.nodes} × {offer.gpu} on {display_name(offer.provider)}"
    return f"{name} ({', '.join(details)})" if details else name


def plan_flags(plan: Plan) -> list[str]:
    """Short warnings to show beside a plan."""
    flags = {"stock unknown": plan.available is None, "stale price": plan.stale, "over budget": plan.over_budget}
    return [flag for flag, applies in flags.items() if applies]


def compared_usd(plan: Plan) -> float:
    """The cost that alerts and digests compare."""
    return (plan.kind_spec.priced_per_token and plan.usd_per_million_tokens) or plan.total_usd


def cost_move(before_usd: float, after_usd: float) -> str:
    """Such as "down 12% from $540.00"."""
    if usd(before_usd) == usd(after_usd) or before_usd <= 0:
        return f"was {usd(before_usd)}"
    direction = "up" if after_usd > before_usd else "down"
    return f"{direction} {percent(abs(after_usd / before_usd - 1))} from {usd(before_usd)}"


def _cost(plan: Plan) -> str:
    unit = (
        " per million tokens" if plan.kind_spec.priced_per_token else " with waiting" if plan.wait_usd >= 0.005 else ""
    )
    return usd(compared_usd(plan)) + unit


def _figures(plan: Plan) -> str:
    waiting = f" + {usd(plan.wait_usd)} of waiting" if plan.wait_usd >= 0.005 else ""
    offer = [plan.name, plan.region, f"{usd(plan.usd_per_gpu_hour)}/GPU-hour", *plan_flags(plan)]
    figures = (
        _cost(plan) if plan.kind_spec.priced_per_token else f"{usd(plan.invoice_usd)}{waiting}, {duration(plan.hours)}"
    )
    return f"{figures} · {', '.join(filter(None, offer))}"


def _change_text(alert: Alert) -> str:
    plan = alert.plan
    if plan is None:
        return "no plan is feasible"
    cost = _cost(plan)
    move = f", {cost_move(compared_usd(alert.previous), compared_usd(plan))}" if alert.previous else ""
    if alert.kind == "winner":
        return f"switch to {plan.name} for {cost}{move}"
    if alert.kind == "cost":
        return f"{plan.kind_spec.subject} now costs {cost}{move}"
    if alert.kind == "budget":
        budget = "budget" if alert.budget_usd is None else f"the {usd(alert.budget_usd)} budget"
        return f"the invoice of {usd(plan.invoice_usd)} is {'back within' if alert.recovered else 'over'} {budget}"
    if alert.kind == "infeasible":
        return f"feasible again on {plan.name} for {cost}"
    return f"rent {plan.name} for {cost}"


def _why(alert: Alert) -> str:
    plan, previous = alert.plan, alert.previous
    if alert.kind == "first":
        return "This is the first pick for this workload."
    if alert.cause == "config":
        if alert.past_deadline:
            return "Why: the previous plan would no longer finish by the deadline."
        if previous or alert.recovered:
            return "Why: the settings or the estimate changed."
        return "" if plan else "Why: no offer meets this workload's settings."
    if alert.cause == "price":
        return f"Why: {_price_reason(alert)}."
    if plan and (alert.recovered or (previous and plan.total_usd < previous.total_usd)):
        if alert.cause == "stale":
            return f"Why: only fresh prices count, and those from {plan.source} now win."
        return "Why: stock changed, and this offer can be rented now."
    if alert.cause == "stale":
        return f"Why: the prices{f' from {previous.source}' if previous else ''} are stale."
    return "Why: the previous offer is sold out or gone." if previous else "Why: the offers that would do are sold out."


def _price_reason(alert: Alert) -> str:
    plan, previous, staying = alert.plan, alert.previous, alert.staying
    if plan is None or previous is None:
        return "prices changed"
    if plan.pick != previous.pick:
        saving = max(previous.total_usd - plan.total_usd, 0)
        if staying and staying.total_usd - previous.total_usd > saving:  # its rise is the larger part of the change
            return f"the previous pick now costs {_cost(staying)}"
        return "prices moved, and this offer is now the cheapest"
    if plan.usd_per_gpu_hour == previous.usd_per_gpu_hour or not same_setup(plan, previous):
        return "prices changed"
    return f"the price {'rose' if plan.usd_per_gpu_hour > previous.usd_per_gpu_hour else 'fell'}"


def _watch_text(alert: Alert) -> str:
    if alert.recovered or alert.offer is None:
        return "no offer meets this watch any longer"
    return f"{offer_name(alert.offer)} is on offer at {usd(alert.offer.usd_per_gpu_hour)}/GPU-hour"


def _watch_lines(alert: Alert) -> list[str]:
    met, ended = _WATCH_CAUSES[alert.cause]
    lines = [f"Why: {ended if alert.recovered else met}.", f"Watching for: {alert.detail}" if alert.detail else ""]
    if offer := alert.offer:
        facts = [offer_name(offer), offer.region, f"{usd(offer.usd_per_gpu_hour)}/GPU-hour"]
        if not alert.recovered:
            facts += [f"{usd(offer.usd_per_hour * offer.nodes)} an hour in all"] * (offer.gpu_count * offer.nodes > 1)
            facts += ["stock unknown" if offer.available is None else "in stock"]
        facts += ["reported by a third party"] * offer.second_hand
        lines.append(f"{'Last seen' if alert.recovered else 'Cheapest'}: {', '.join(filter(None, facts))}")
    return lines


def _source_lines(alert: Alert) -> list[str]:
    if alert.recovered:
        return ["Its prices are fresh and count again."]
    return [
        "Until it is back, the picks may miss a cheaper offer from it.",
        f"Last error: {alert.detail}" if alert.detail else "",
    ]


def atom_feed(alerts: Sequence[Alert], *, page_url: str | None, now: datetime) -> bytes:
    """The alerts are given newest first."""
    page = web_url(page_url) or "index.html"
    feed = Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _describe(feed, _urn(page), "runfare alerts", alerts[0].at if alerts else now, page)
    SubElement(SubElement(feed, "author"), "name").text = "runfare"
    for alert in alerts:
        entry = SubElement(feed, "entry")
        identity = _urn(_timestamp(alert.at, "microseconds"), alert.kind, alert.workload, alert.source or alert.watch)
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
    """A stable id, so that a feed reader shows an alert once."""
    return uuid5(NAMESPACE_URL, ascii(("runfare", *parts))).urn


def _timestamp(moment: datetime, precision: str) -> str:
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
