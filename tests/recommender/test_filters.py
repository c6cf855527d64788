import pytest

from runfare.recommender.filters import in_regions

US = ["us-east-1", "us-central1", "US-CA-2", "US-DE-1", "eastus", "southcentralus2", "Nebraska, US", "dallas-usa-3"]
EUROPE = ["EU-RO-1", "EUR-IS-1", "europe-west4", "westeurope", "Finland 2", "The Netherlands, NL", "swedencentral"]
EUROPE += ["FIN-02"]
ELSEWHERE = ["CANADA-1", "Quebec, CA", "australiaeast", "Russia, RU", "ap-south-1", "ME West 1", "us-10x", None]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("US", [*US, "us-10x"]),
        ("eu", EUROPE),
        ("Europe", EUROPE),
        ("us-east", ["us-east-1"]),
        ("us-central1", ["us-central1"]),
        ("us-1", []),
        ("netherlands", ["The Netherlands, NL"]),
        ("Finland", ["Finland 2", "FIN-02"]),
        ("ca", ["Quebec, CA"]),
        ("", []),
    ],
)
def test_a_name_takes_in_each_providers_spelling_and_no_more(name, expected):
    assert [region for region in [*US, *EUROPE, *ELSEWHERE] if in_regions(region, [name])] == expected
