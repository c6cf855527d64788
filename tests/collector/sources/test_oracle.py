import pytest

from runfare.catalog.labels import GpuCatalog
from runfare.collector.source import SourceError
from tests.support.expected import fixture, parse
from tests.support.one_source import collect_one, fields, reasons

REPLY = fixture("oracle", "api.json")


def test_prices_per_gpu_become_whole_machines_and_on_premises_hardware_is_left_out():
    listing = parse("oracle", REPLY)
    assert fields(listing, "gpu", "gpu_count", "usd_per_hour", "minimum_seconds", "available") == [
        ("H100-SXM", 8, 88, 3600, None),
        ("A10", 1, 2.5, 60, None),
        ("A10", 2, 5, 60, None),
        ("A10", 4, 10, 3600, None),
        (None, 8, 160, 3600, None),
    ]


def test_a_known_part_in_another_unit_is_rejected():
    assert "Node Per Hour" in reasons(parse("oracle", REPLY))["B109479"]


def test_an_alias_identifies_a_new_part(serve, tmp_path):
    server = serve({"*": REPLY})
    collection = collect_one("oracle", server, tmp_path, gpus=GpuCatalog(aliases={"GPU - ZX900": "B200"}))
    assert ("B000002", "B200") in fields(collection, "sku", "gpu")
    assert server.requests[0].query == {"currencyCode": "USD"}


def test_a_part_of_the_list_is_not_taken_for_the_whole():
    with pytest.raises(SourceError, match="only a part"):
        parse("oracle", REPLY.replace(b'"items"', b'"hasMore": true, "items"'))
