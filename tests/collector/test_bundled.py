from runfare.catalog.labels import GpuCatalog
from runfare.collector.bundled import PRICE_LIST, bundled_prices


def test_every_bundled_offer_can_be_ranked_and_claims_no_stock():
    gpus = GpuCatalog()
    offers, _ = bundled_prices(gpus)
    assert {"runpod", "lambda", "spheron"} < {offer.provider for offer in offers}
    assert len({offer.key for offer in offers}) == len(offers)
    for offer in offers:
        assert offer.gpu in gpus.by_id and "MIG" not in offer.sku and offer.url
        assert (offer.available, offer.suspect, offer.rentable_until) == (None, None, None)


def test_the_list_is_dated_by_its_oldest_recording():
    days = [line.partition(",")[0] for line in PRICE_LIST.read_text(encoding="utf-8").splitlines()[1:]]
    assert bundled_prices(GpuCatalog())[1].date().isoformat() == min(days)


def test_an_alias_applies_to_bundled_offers():
    offers, _ = bundled_prices(GpuCatalog(aliases={"NVIDIA L40S": "L40"}))
    assert {offer.gpu for offer in offers if offer.label == "NVIDIA L40S"} == {"L40"}


def test_the_list_has_host_facts_and_nothing_whose_terms_forbid_copying():
    offers, _ = bundled_prices(GpuCatalog())
    assert not {"vast", "verda"} & {offer.source for offer in offers}
    assert all(
        offer.ram_gb and offer.vcpus
        for offer in offers
        if offer.source in ("aws", "gcp", "shadeform") and offer.tier == "on-demand"
    )
    assert all(offer.max_nodes == 1 or offer.min_nodes > 1 for offer in offers if offer.source == "runpod")
