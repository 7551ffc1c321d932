"""A plug-in file with metrics whose true values the tests know."""

import math
from pathlib import Path

from vecsim.models import MetricModel, register_model

PLUGIN_FILE = Path(__file__)


@register_model("delay")
class Delay(MetricModel):
    def measure_task(self, task):
        return task.delay


@register_model("throughput")
class Throughput(MetricModel):
    aggregation = "rate"

    def measure_task(self, task):
        return task.bits


@register_model("missed_delay")
class MissedDelay(MetricModel):
    def measure_task(self, task):
        return task.delay if task.is_missed else math.nan
