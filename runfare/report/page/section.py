"""One workload's part of the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

from runfare.recommender.bill import wait_usd
from runfare.recommender.plan import Plan
from runfare.report.answer import Advice, Answer
from runfare.report.page.canvas import Figure
from runfare.report.page.changes import what_changed
from runfare.report.page.history_chart import history_chart
from runfare.report.page.losers import RuledOut, ruled_out, why_it_lost
from runfare.report.page.row_charts import break_even_chart, serving_chart
from runfare.report.page.time_chart import time_chart
from runfare.report.page.u_curve import u_curve
from runfare.report.page.waiting import Waiting, waiting
from runfare.storage.page import PastPick

PLANS_SHOWN = 20
RANGE_WIDTH = 140
_LOSERS = 4


@dataclass
class Section:
    anchor: str
    advice: Advice
    answer: Answer
    recorded: Sequence[PastPick]
    zone: tzinfo

    @property
    def serving(self) -> bool:
        return self.advice.workload.kind == "inference"

    @property
    def waits(self) -> bool:
        return self.advice.workload.wait_usd_per_day > 0 and not self.serving

    @property
    def plans(self) -> list[Plan]:
        return self.advice.ranking.plans[:PLANS_SHOWN]

    @property
    def changed(self) -> str:
        return what_changed(self.advice.ranking.winner, self.recorded, self.answer.at, self.zone)

    @property
    def invoice_range(self) -> tuple[float, float]:
        """The winner's range without the waiting, which nobody has to budget for."""
        workload, plan = self.advice.workload, self.plans[0]
        low = plan.total_low_usd - wait_usd(workload, plan.hours_low)
        return low, plan.total_high_usd - wait_usd(workload, plan.hours_high)

    @cached_property
    def best_by_gpu(self) -> dict[str, Plan]:
        best: dict[str, Plan] = {}
        for plan in self.advice.ranking.plans:
            best.setdefault(plan.gpu, plan)
        return best

    @cached_property
    def rivals(self) -> list[Plan]:
        """The best plan on each other GPU, or else the other providers of the only one."""
        return list(self.best_by_gpu.values())[1:] or self.plans[1:]

    @cached_property
    def _range_axis(self) -> tuple[float, float]:
        """Far dearer plans run off the end, so that the near ones can be told apart."""
        end = min(max(plan.total_high_usd for plan in self.plans), 3 * self.plans[0].total_high_usd)
        return 0.95 * min(plan.total_low_usd for plan in self.plans), end

    def range_marks(self, plan: Plan) -> list[int]:
        start, end = self._range_axis
        amounts = (plan.total_low_usd, plan.total_usd, plan.total_high_usd)
        return [round(RANGE_WIDTH * min((amount - start) / (end - start), 1)) for amount in amounts]

    def per_dollar_of_total(self, plan: Plan) -> float:
        """Turns a total into what the table shows: itself, or for serving the cost of a million tokens."""
        return (plan.usd_per_million_tokens or 0) / plan.total_usd if self.serving else 1.0

    @cached_property
    def by_gpu(self) -> Figure:
        if self.serving:
            return serving_chart(list(self.best_by_gpu.values()))
        switches = [switch.plan for switch in self.waiting.switches] if self.waiting else []
        return u_curve(self.advice, self.best_by_gpu, switches)

    @cached_property
    def against_time(self) -> Figure | None:
        return None if self.serving else time_chart(self.advice, self.answer.at)

    @cached_property
    def history(self) -> Figure | None:
        return history_chart(self.advice, self.recorded, self.answer, self.zone)

    @cached_property
    def break_even(self) -> Figure | None:
        return break_even_chart(self.plans[0], self.rivals) if self.rivals else None

    @cached_property
    def waiting(self) -> Waiting | None:
        return waiting(self.advice)

    @cached_property
    def losers(self) -> list[tuple[Plan, str]]:
        return [(plan, why_it_lost(plan, self.plans[0], serving=self.serving)) for plan in self.rivals[:_LOSERS]]

    @cached_property
    def ruled_out(self) -> list[RuledOut]:
        return ruled_out(self.advice.ranking.rejected)
