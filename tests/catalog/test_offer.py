import math

import pytest

from runfare.catalog.offer import Offer


@pytest.mark.parametrize("price", [0, -1, math.nan, math.inf])
def test_an_offer_needs_a_real_price(price):
    with pytest.raises(ValueError, match="price"):
        Offer(provider="a", sku="s", label="H100 SXM", gpu="H100-SXM", usd_per_hour=price)


def test_the_price_is_for_the_whole_instance():
    offer = Offer(provider="a", sku="s", label="H100 SXM", gpu="H100-SXM", gpu_count=8, usd_per_hour=20)
    assert offer.usd_per_gpu_hour == 2.5
