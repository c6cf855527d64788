"""Vast.ai's search as a Loopback route: its filters, its order and its cap of 64 offers."""

import operator

PATH = "/api/v0/bundles/"
OPERATORS = {"eq": operator.eq, "gte": operator.ge, "lte": operator.le, "in": lambda value, among: value in among}


def vast_search(offers, chance=None):
    """With a `random.Random`, each reply leaves out a third of the machines, as the real ones do."""

    def search(request):
        asked = request.json
        found = [offer for offer in offers if _passes(offer, asked)]
        if chance:
            shown = {machine: chance.random() < 2 / 3 for machine in sorted({each["machine_id"] for each in found})}
            found = [offer for offer in found if shown[offer["machine_id"]]]
        found.sort(key=operator.itemgetter(asked["order"][0][0]))
        return {"offers": found[: min(asked["limit"], 64)]}

    return {PATH: search}


def _passes(offer, asked):
    fields = offer | {"geolocation": (offer.get("geolocation") or "")[-2:]}  # searched by country code
    return all(
        field in fields and OPERATORS[name](fields[field], value)
        for field, tests in asked.items()
        if isinstance(tests, dict)
        for name, value in tests.items()
    )
