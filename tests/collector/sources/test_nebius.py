import pytest

from runfare.collector.source import SourceError
from tests.support.expected import fixture, parse
from tests.support.one_source import fields

PAGE = fixture("nebius", "page.html")


def table(title, headers, *rows):
    lines = ["".join(f"<td>{cell}</td>" for cell in line) for line in (headers, *rows)]
    return f"<h2>{title}</h2><table><tr>{'</tr><tr>'.join(lines)}</tr></table>".encode()


def test_prices_per_gpu_become_each_size_that_is_sold():
    listing = parse("nebius", PAGE)
    assert fields(listing, "gpu", "gpu_count", "tier", "usd_per_hour") == [
        ("H100-SXM", 1, "on-demand", 4),
        ("H100-SXM", 8, "on-demand", 32),
        ("H100-SXM", 1, "spot", 2),
        ("H100-SXM", 8, "spot", 16),
        ("L40S", 1, "on-demand", 1.5),
        ("L40S", 1, "spot", 0.7),
        (None, 1, "on-demand", 9),
    ]
    assert all((offer.max_nodes > 1) == (offer.gpu_count == 8) for offer in listing.offers)
    assert set(fields(listing, "region", "available", "suspect")) == {(None, None, None)}


def test_columns_are_found_by_their_headers():
    swapped = PAGE.replace(b"Preemptible", b"\1").replace(b"On-demand", b"Preemptible").replace(b"\1", b"On-demand")
    assert fields(parse("nebius", swapped), "tier", "usd_per_hour")[0] == ("on-demand", 2)


@pytest.mark.parametrize(("year", "price"), [(2020, 5), (2999, 4)])
def test_an_announced_price_takes_over_on_its_date(year, price):
    headers = ("Item", "On-demand, GPU-hour", f"GPU-hour (Effective October 1, {year})")
    page = table("NVIDIA GPU Instances", headers, ("NVIDIA HGX H100", "$4", "$5"))
    assert fields(parse("nebius", page), "usd_per_gpu_hour") == [(price,), (price,)]


def test_the_floor_of_a_moving_spot_price_cannot_win():
    page = table("NVIDIA GPU Instances", ("Item", "GPU-hour"), ("NVIDIA HGX H200", "$5"))
    page += table("Preemptible NVIDIA GPU Instances", ("Item", "GPU-hour"), ("NVIDIA HGX H200", "from $0.80"))
    found = {(offer.tier, offer.usd_per_gpu_hour, bool(offer.suspect)) for offer in parse("nebius", page).offers}
    assert found == {("on-demand", 5, False), ("spot", 0.8, True)}


@pytest.mark.parametrize(
    ("old", "new"), [(b"GPU-hour", b"month"), (b"GPU Instances", b"things"), (b"Preemptible", b"Special")]
)
def test_a_page_that_lost_its_meaning_fails(old, new):
    with pytest.raises(SourceError):
        parse("nebius", PAGE.replace(old, new))
