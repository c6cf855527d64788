"""The tables of docs/accuracy.md, which the fit rewrites between their markers."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from benchmarks.fit.measurements import TABLES
from benchmarks.fit.relative import FittedClass
from benchmarks.fit.scores import Outcome, Scores, outcome_of, scores_of
from benchmarks.fit.trials import trial_scores, trials_of
from runfare.recommender.performance.estimate import EstimateRequest, estimate_request
from runfare.recommender.performance.memory import with_headroom


def fill(page: str, tables: dict[str, str]) -> str:
    for name, table in tables.items():
        before, after = re.split(rf"(?s)<!-- fit: {name} -->.*?<!-- end -->", page)
        page = f"{before}<!-- fit: {name} -->\n{table}\n<!-- end -->{after}"
    return page


def headline(fits: dict[str, Sequence[Outcome]]) -> str:
    rows = [
        (kind, name, *_cells(scores_of([outcome for outcome in outcomes if outcome.run.table == table])))
        for table, kind in TABLES.items()
        for name, outcomes in fits.items()
    ]
    return _table(("Runs", "Scored by", "Speed", "Ratio", "Memory", "In range"), rows, words=2)


def trials(outcomes: Sequence[Outcome]) -> str:
    every = trials_of(outcomes)
    groups = {f"{kind} runs": [one for one in every if one.table == table] for table, kind in TABLES.items()}
    words = {"generation": "Same generation", "vendor": "Another generation", "none": "Another vendor"}
    groups |= {name: [one for one in every if one.shared == shared] for shared, name in words.items()}
    scored = {name: trial_scores(group) for name, group in groups.items()}
    rows = [
        (name, str(one.jobs), _percent(one.before), _percent(one.after), f"{one.in_range:.0%}")
        for name, one in scored.items()
    ]
    return _table(("Predicted", "Jobs", "Without a trial", "With one", "In range"), rows)


def sources(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for source in sorted({outcome.run.source for outcome in outcomes}):
        own = [outcome for outcome in outcomes if outcome.run.source == source]
        rows.append((source, str(len(own)), *_cells(scores_of(own))))
    return _table(("Source left out", "Runs", "Speed", "Ratio", "Memory", "In range"), rows)


def fit_check(outcomes: Sequence[Outcome]) -> str:
    on_gpu = [outcome for outcome in outcomes if not outcome.run.request.offload]
    covered = [with_headroom(outcome.memory_gb) / outcome.run.peak_gb for outcome in outcomes if outcome.run.peak_gb]
    checks = {
        "A real run without offload is called too big": [not outcome.fits for outcome in on_gpu],
        'The same with `optimizer = "adamw-bf16"`': [not _with_16_bit_optimizer(outcome).fits for outcome in on_gpu],
        "The search finds no setup for its job on its hardware": [not _some_setup_fits(outcome) for outcome in on_gpu],
        "The estimate with headroom is below the measured peak": [share < 1 for share in covered],
        "The same, by more than 10%": [share < 0.9 for share in covered],
    }
    rows = [(name, f"{sum(hits)} of {len(hits)}", f"{sum(hits) / len(hits):.0%}") for name, hits in checks.items()]
    return _table(("Held out", "Runs", "Share"), rows)


def cards(errors: Iterable[tuple[str, str, int, float]]) -> str:
    rows = [(card, reference, str(runs), f"{error:+.0%}") for card, reference, runs, error in errors]
    return _table(("Card", "Against", "Workloads", "Error of the ratio"), rows, words=2)


def classes(fitted: Iterable[FittedClass]) -> str:
    rows = [
        (
            f"`{one.kind.name}`",
            str(one.workloads),
            f"{one.kind.compute_share:.0%}",
            f"{one.kind.memory_share:.0%}",
            _percent(one.median_error),
            f"×{one.kind.spread:.2f}",
        )
        for one in fitted
    ]
    return _table(("Class", "Workloads", "Compute", "Memory traffic", "Ratio error", "80% range"), rows)


def _with_16_bit_optimizer(outcome: Outcome) -> Outcome:
    request = outcome.run.request
    lean = replace(request, job=replace(request.job, optimizer="adamw-bf16"))
    return outcome_of(replace(outcome.run, request=lean), outcome.constants)


def _some_setup_fits(outcome: Outcome) -> bool:
    request = outcome.run.request
    return estimate_request(EstimateRequest(job=request.job, cluster=request.cluster), outcome.constants)[1].fits


def _cells(scores: Scores) -> tuple[str, ...]:
    return _percent(scores.speed), _percent(scores.ratio), _percent(scores.memory), f"{scores.in_range:.0%}"


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> str:
    rule = ["---" if place < words else "--:" for place in range(len(headers))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows))
