"""Per-slot controllers as a user would write them."""

import numpy as np


class BacklogRule:
    """Each type's CPU share is min(0.5, 0.15 + 0.04 * its tasks at the server), with a constant split."""

    def decide(self, observation):
        return np.minimum(0.5, 0.15 + 0.04 * observation.backlog_tasks), np.array([0.6, 0.25, 0.15])


class SpeedScaling:
    """One type's CPU share is `SHARES[0]` below `THRESHOLD` tasks at the server, and `SHARES[1]` from there on."""

    SHARES = (0.55, 1.0)
    THRESHOLD = 6

    def decide(self, observation):
        return [self.SHARES[int(observation.backlog_tasks[0] >= self.THRESHOLD)]], [1.0]


class RateRouting:
    """One type has 80% of the CPU, and is split in proportion to the links' present rates."""

    def decide(self, observation):
        return [0.8], observation.link_rate / observation.link_rate.sum()
