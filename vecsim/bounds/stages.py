"""Each flow's stages under both rigorous bounds, for one fixed allocation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vecsim.bounds import martingale, mgf
from vecsim.bounds.exponents import get_block_durations
from vecsim.bounds.martingale import LinkInput
from vecsim.bounds.outputs import LinkQueue
from vecsim.bounds.tails import InvalidTailError, TailFunction, compute_exponential_quantile, make_exponential_tail
from vecsim.bounds.tandem import TandemLink, TandemServer, bound_queued_times
from vecsim.bounds.traffic import Traffic
from vecsim.bounds.uploads import UploadBound, bound_upload_time
from vecsim.bounds.work import Charge
from vecsim.core.arrays import Floats
from vecsim.scenario import Allocation, Scenario

TAIL_FLOOR_RATIO = 1e-4  # tails are computed down to this multiple of epsilon
_MAX_CHARGES, _UPLOAD_CACHE_SIZE = 2, 300
# With fewer usable exponents than the minimum, a load is so near 1 that the grid is extended, by a factor of 1e10.
_MIN_THETA_COUNT, _EXTRA_THETA_COUNT = 24, 400


@dataclass(frozen=True)
class Stages:
    """Tails in seconds, for continuous arrivals. By `extent` their sum has fallen far below epsilon.

    `queued` is a further bound on upload plus wait plus run, if there is one.
    """

    upload: TailFunction
    upload_and_run: TailFunction
    wait: TailFunction
    extent: float
    queued: TailFunction | None = None


class StageFinder:
    """Computes the stages' tails for one scenario, and caches what a search over allocations reuses.

    Args:
        scenario: One whose models the proofs cover.
        extra_theta_count: The number of smaller exponents to add to the grid.
    """

    def __init__(self, scenario: Scenario, extra_theta_count: int = 0) -> None:
        self.scenario, self._is_extended = scenario, extra_theta_count > 0
        self.model, self._charges = mgf.make_mgf_model(scenario, extra_theta_count)
        self._epsilons, self._block_durations = scenario.per_type("epsilon"), get_block_durations(scenario)
        self._uploads: dict[tuple[object, ...], UploadBound | None] = {}

    def find_stages(self, allocation: Allocation, type_index: int) -> dict[str, dict[int, Stages]]:
        """Return one type's stages by bound name and link index. It is empty if no exponent gives a finite bound."""
        model, (share, split) = self.model, (float(allocation.cpu_share[type_index]), allocation.link_split)
        link_indices = np.flatnonzero(split[type_index]).tolist()
        rate, floor = share * model.cpu_rates[type_index], self._epsilons[type_index] * TAIL_FLOOR_RATIO
        uploads = np.full(model.decays.shape[1:], np.inf)
        for link_index in link_indices:
            mgf.compute_link_scales(model, split, type_index, link_index, uploads[link_index])
        waits = np.empty((len(self._charges[type_index]), len(model.thetas)))
        for charge, log_scales in enumerate(waits):
            mgf.compute_wait_scales(model, uploads, share, split, type_index, charge, log_scales)
        wait_lines = _select_finite_lines(waits.min(axis=0), model.thetas * rate)
        mgf_stages = {}
        for link_index in link_indices:
            scale_pair = np.empty((2, len(model.thetas)))
            for cpu_share, log_scales in zip((math.inf, share), scale_pair, strict=True):
                mgf.compute_upload_and_run_scales(
                    model, uploads[link_index], cpu_share, type_index, link_index, log_scales
                )
            upload_lines, run_lines = (
                _select_finite_lines(log_scales, model.decays[type_index, link_index]) for log_scales in scale_pair
            )
            if min(len(run_lines[0]), len(wait_lines[0])) < _MIN_THETA_COUNT and not self._is_extended:
                return self._extended_finder.find_stages(allocation, type_index)
            extent = compute_exponential_quantile(*run_lines, floor) + compute_exponential_quantile(*wait_lines, floor)
            if extent == math.inf:
                return {}
            upload, run, wait = (make_exponential_tail(*lines) for lines in (upload_lines, run_lines, wait_lines))
            mgf_stages[link_index] = Stages(upload, run, wait, extent)
        return {
            "mgf": mgf_stages,
            "martingale": self._tighten_stages(mgf_stages, allocation, type_index, uploads, waits),
        }

    @cached_property
    def _extended_finder(self) -> StageFinder:
        return StageFinder(self.scenario, _EXTRA_THETA_COUNT)

    def _tighten_stages(
        self, mgf_stages: dict[int, Stages], allocation: Allocation, type_index: int, link_scales: Floats, waits: Floats
    ) -> dict[int, Stages]:
        model, split, size = self.model, allocation.link_split, self._charges[type_index][0].size
        rate = float(allocation.cpu_share[type_index] * model.cpu_rates[type_index])
        uploads = {
            link_index: upload
            for link_index in mgf_stages
            if (upload := self._get_upload_bound(split, type_index, link_index, link_scales[link_index]))
        }
        work_tails = {}
        if len(uploads) == len(mgf_stages):
            work_tails = self._bound_work_ahead(split, type_index, rate, uploads, link_scales, waits)
        stages = dict(mgf_stages)
        for link_index, upload in uploads.items():
            offset = compute_phase_offset(self._block_durations * (split[type_index] > 0), link_index)
            wait_tails = [_convert_to_wait_tail(tail, rate, offset) for tail in work_tails.values()]
            stages[link_index] = Stages(
                _take_minimum(stages[link_index].upload, upload.add_run_time(size, 0.0)),
                _take_minimum(stages[link_index].upload_and_run, upload.add_run_time(size, model.parallelism / rate)),
                _take_minimum(stages[link_index].wait, *wait_tails),
                stages[link_index].extent,
            )
        if work_tails:
            server = self._make_tandem_server(split, type_index, rate, work_tails, waits)
            links = self._make_tandem_links(split, type_index, uploads, link_scales, stages)
            extent = max(each.extent for each in stages.values())
            for link_index, queued in bound_queued_times(links, server, self._epsilons[type_index], extent).items():
                stages[link_index] = replace(stages[link_index], queued=queued)
        return stages

    def _bound_work_ahead(
        self,
        split: Floats,
        type_index: int,
        rate: float,
        uploads: dict[int, UploadBound],
        link_scales: Floats,
        waits: Floats,
    ) -> dict[int, TailFunction]:
        """Return tails in bits by charge index, for the charges with the lowest `mgf` bounds, from the lowest up."""
        model, epsilon, work_tails = self.model, self._epsilons[type_index], {}
        floor = epsilon * TAIL_FLOOR_RATIO
        quantiles = [compute_exponential_quantile(scales, model.thetas, epsilon) for scales in waits]
        for index in np.argsort(quantiles)[:_MAX_CHARGES].tolist():
            if (extent := compute_exponential_quantile(waits[index], model.thetas, floor)) == math.inf:
                break
            charge, link_inputs = self._charges[type_index][index], []
            traffic = self._merge_streams(
                [(charge, model.task_rates[type_index], model.work_excess[type_index, index])]
            )
            for link_index, upload in uploads.items():
                task_rate = model.task_rates[type_index] * split[type_index, link_index]
                work_scales = np.empty(len(model.thetas))
                mgf.compute_link_work_scales(
                    model, link_scales[link_index], task_rate, type_index, link_index, index, work_scales
                )
                link_inputs.append(LinkInput(upload, task_rate, *_select_finite_lines(work_scales, model.thetas)))
            if tail := martingale.bound_work_ahead(link_inputs, charge, traffic, rate, extent - charge.offset, floor):
                work_tails[index] = tail
        return work_tails

    def _make_tandem_server(
        self, split: Floats, type_index: int, rate: float, work_tails: dict[int, TailFunction], waits: Floats
    ) -> TandemServer:
        model, index = self.model, next(iter(work_tails))
        total_work = make_exponential_tail(*_select_finite_lines(waits[index], model.thetas))
        if np.count_nonzero(self._block_durations * split[type_index]) <= 1:  # it needs independent links
            total_work = _take_minimum(total_work, work_tails[index])
        best_index = int(np.argmin((waits[index] - math.log(self._epsilons[type_index])) / model.thetas))
        charge, excess = self._charges[type_index][index], model.work_excess[type_index, index]
        return TandemServer(rate, model.parallelism, charge, total_work, model.thetas, excess, best_index)

    def _make_tandem_links(
        self,
        split: Floats,
        type_index: int,
        uploads: dict[int, UploadBound],
        link_scales: Floats,
        stages: dict[int, Stages],
    ) -> dict[int, TandemLink]:
        scenario, links = self.scenario, {}
        # The links are independent only given the blocks' phase, so only the slowest fading link averages over it.
        averaged_index = max(uploads, key=lambda index: uploads[index].horizon * bool(self._block_durations[index]))
        for index, upload in uploads.items():
            bound, queue = upload, None
            if self._block_durations[index] and index != averaged_index:
                any_phase = self._get_upload_bound(split, type_index, index, link_scales[index], at_any_phase=True)
                assert any_phase is not None
                bound = any_phase
            if scenario.arrivals == "continuous" and self._charges[type_index][0].is_constant:
                link, type_name = scenario.links[scenario.link_names[index]], scenario.type_names[type_index]
                queue = LinkQueue(link, type_name, self._make_link_traffic(split, type_index, index))
            task_rate = float(self.model.task_rates[type_index] * split[type_index, index])
            links[index] = TandemLink(bound, stages[index].upload_and_run, task_rate, queue)
        return links

    def _get_upload_bound(
        self, split: Floats, type_index: int, link_index: int, log_scales: Floats, *, at_any_phase: bool = False
    ) -> UploadBound | None:
        type_indices = self._list_queue_types(split, type_index, link_index)
        key = (link_index, at_any_phase, *type_indices, *split[type_indices, link_index])
        if (upload := self._uploads.get(key)) is None:
            link = self.scenario.links[self.scenario.link_names[link_index]]
            traffic, decays = self._make_link_traffic(split, type_index, link_index), self.model.decays[type_index]
            floor = self._epsilons[type_indices].min() * TAIL_FLOOR_RATIO / 10
            upload = bound_upload_time(link, traffic, decays[link_index], log_scales, floor, at_any_phase=at_any_phase)
            # Threads share the cache, so it is replaced and never mutated.
            self._uploads = dict(list(self._uploads.items())[-_UPLOAD_CACHE_SIZE:]) | {key: upload}
        return upload

    def _list_queue_types(self, split: Floats, type_index: int, link_index: int) -> list[int]:
        """Return the indices of the types that have tasks in this type's queue on the link."""
        rates = self.model.task_rates * split[:, link_index]
        return np.flatnonzero(rates).tolist() if self.model.shared[link_index] else [type_index]

    def _make_link_traffic(self, split: Floats, type_index: int, link_index: int) -> Traffic:
        rates = self.model.task_rates * split[:, link_index]
        return self._merge_streams(
            [
                (Charge(self._charges[other][0].size), rates[other], self.model.size_excess[other])
                for other in self._list_queue_types(split, type_index, link_index)
            ]
        )

    def _merge_streams(self, parts: list[tuple[Charge, float, Floats]]) -> Traffic:
        """Merge streams, each given by its charge, its task rate and its MGF less 1."""
        growth = np.sum([rate * excess for _, rate, excess in parts], axis=0)
        return Traffic([(charge, rate) for charge, rate, _ in parts], self.model.thetas, growth)


def compute_phase_offset(block_durations: Floats, link_index: int) -> float:
    """Return the seconds that a flow's wait gains so that the fading links' block phases are independent.

    All links' blocks start at time 0, whereas the work decomposition requires independent links. So every fading link
    but one is read after a further uniform delay of up to its block duration. The exception is the flow's own link if
    that fades, and otherwise the link with the longest blocks.

    Args:
        block_durations: In seconds by [link]. It is 0 for a link that does not fade, or that the type does not use.
        link_index: The flow's link.
    """
    undelayed_index = link_index if block_durations[link_index] else int(block_durations.argmax())
    return float(np.delete(block_durations, undelayed_index).max(initial=0))


def _convert_to_wait_tail(work_tail: TailFunction, rate: float, offset: float) -> TailFunction:
    """From a tail in bits to one in seconds, for a server of `rate` bit/s and a constant `offset` in seconds."""
    return lambda seconds: work_tail((seconds - offset) * rate)


def _select_finite_lines(log_scales: Floats, decays: Floats) -> tuple[Floats, Floats]:
    """Return the finite bounds of the 64 largest exponents. Those of smaller exponents are never the minimum."""
    if np.isnan(log_scales).any() or (log_scales == -np.inf).any():
        raise InvalidTailError("has a scale factor that is zero or undefined")
    indices = np.flatnonzero(log_scales < np.inf)[-64:]
    return log_scales[indices], decays[indices]


def _take_minimum(*tails: TailFunction) -> TailFunction:
    return lambda x: np.min([tail(x) for tail in tails], axis=0)
