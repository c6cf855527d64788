"""Which regions a workload's `regions` filter lets in. Every provider spells places its own way."""

import re
from collections.abc import Iterable
from functools import lru_cache

_US = re.compile(r"\b(usa?|united states)\b|^(east|west|north|south|central)+us\b")
_EUROPEAN_CODES = "at be bg ch cy cz de dk ee es fi fr gb gr hr hu ie is it lt lu lv mt nl no pl pt ro se si sk uk"
_EUROPE = re.compile(
    r"^(eur?|uk|fin)\b|europe|^(uksouth|ukwest)\b|"
    r"\b(austria|belgium|bulgaria|czech|denmark|estonia|finland|france|germany|greece|hungary|iceland|ireland|italy|"
    r"latvia|lithuania|luxembourg|netherlands|norway|poland|portugal|romania|spain|sweden|switzerland|united kingdom)"
)


def in_regions(region: str | None, wanted: Iterable[str]) -> bool:
    """An unknown region matches nothing, since people filter by region to keep data in one place."""
    return region is not None and any(_matches(region, name) for name in wanted)


@lru_cache(maxsize=65_536)
def _matches(region: str, name: str) -> bool:
    words, sought = _words(region), _words(name)
    country = region.rpartition(",")[2].strip().casefold() if "," in region else ""
    if sought in ("us", "usa"):
        return bool(_US.search(words))
    if sought in ("eu", "europe"):
        return country in _EUROPEAN_CODES.split() if len(country) == 2 else bool(_EUROPE.search(words))
    if len(sought) <= 2:  # a code counts only where a country stands: CA in US-CA-2 is no Canada
        return sought in (words.partition(" ")[0], country) and bool(sought)
    return f" {sought} " in f" {words} " or (sought == "finland" and words.startswith("fin "))  # Verda's FIN-01


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))
