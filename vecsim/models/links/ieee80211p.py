"""IEEE 802.11p on a 10 MHz channel: its timing, and its saturated throughput."""

import functools
import math

import numpy as np

SLOT_NS, SIFS_NS = 13_000, 32_000
ACK_TIMEOUT_NS = SIFS_NS + SLOT_NS + 40_000
# The minimum receiver sensitivity in dBm, by rate in Mbit/s (IEEE 802.11-2007, clause 17.3.10.1).
_SENSITIVITY_DBM = {3: -85, 4.5: -84, 6: -82, 9: -80, 12: -77, 18: -73, 24: -69, 27: -68}
_REFERENCE_NOISE_DBM = -104 + 7 + 5  # thermal noise in 10 MHz, the default noise figure, and an implementation margin
RATES = tuple(megabits * 1e6 for megabits in _SENSITIVITY_DBM)
HEADER_BITS = 8 * 38  # a QoS header, LLC/SNAP and the checksum
# The AIFS number, and the minimum and maximum contention window.
CATEGORIES = {"voice": (2, 3, 7), "video": (3, 7, 15), "best_effort": (6, 15, 1023), "background": (9, 15, 1023)}


def get_required_sinr(rate: float) -> float:
    """The linear SINR that a frame needs at `rate`, which is one of RATES in bit/s.

    It is the standard's minimum sensitivity over the reference noise, which gives 10 dB at 6 Mbit/s.
    """
    return math.pow(10, (_SENSITIVITY_DBM[rate / 1e6] - _REFERENCE_NOISE_DBM) / 10)


def compute_airtime_ns(bits: float, rate: float) -> int:
    """The preamble, then whole symbols of 8 us, which also carry 22 service and tail bits."""
    return 40_000 + 8_000 * math.ceil((22 + bits) / (rate * 8 / 1e6))


def compute_acknowledgement_ns(rate: float) -> int:
    """From the end of a data frame to that of its ACK, which goes at the highest mandatory rate not above it."""
    return SIFS_NS + compute_airtime_ns(8 * 14, max(mandatory for mandatory in (3e6, 6e6, 12e6) if mandatory <= rate))


def compute_aifs_ns(category: str) -> int:
    """Return the arbitration interframe space of an access category."""
    return SIFS_NS + CATEGORIES[category][0] * SLOT_NS


def compute_capacity(rate: float, payload: float, stations: int, category: str, attempts: int) -> float:
    """The offered payload in bit/s below which the channel always recovers from congestion.

    With k backlogged stations, frames leave by delivery or by using up their attempts. The capacity is the lowest such
    departure rate for any k up to `stations`. Above it the channel may look healthy for long, and then collapse.
    """
    counts = np.unique(np.geomspace(1, stations, 12).round().astype(int)).tolist()
    solutions = [_solve_saturation(rate, payload, count, category, attempts) for count in counts]
    return min(throughput / (1 - dropped) for throughput, dropped in solutions if dropped < 1 - 1e-6)


def compute_saturated_throughput(rate: float, payload: float, stations: int, category: str, attempts: int) -> float:
    """Bit/s of payload, from Bianchi's fixed point (2000) with a limit on attempts."""
    return _solve_saturation(rate, payload, stations, category, attempts)[0]


@functools.lru_cache(4096)
def _solve_saturation(rate: float, payload: float, stations: int, category: str, attempts: int) -> tuple[float, float]:
    """The throughput in bit/s, and the probability that a frame uses up its attempts."""
    _, minimum_window, maximum_window = CATEGORIES[category]
    windows = np.minimum((minimum_window + 1) * 2.0 ** np.arange(attempts), maximum_window + 1)
    low, high = 0.0, 1.0
    for _ in range(50):
        collision = (low + high) / 2
        attempt_probabilities = collision ** np.arange(attempts)
        send_probability = attempt_probabilities.sum() / (attempt_probabilities @ (windows + 1) / 2)
        low, high = (collision, high) if 1 - (1 - send_probability) ** (stations - 1) > collision else (low, collision)
    idle, success = (
        (1 - send_probability) ** stations,
        stations * send_probability * (1 - send_probability) ** (stations - 1),
    )
    busy_ns = compute_airtime_ns(payload + HEADER_BITS, rate) + compute_aifs_ns(category)
    slot_ns = idle * SLOT_NS + (1 - idle) * busy_ns + success * compute_acknowledgement_ns(rate)
    return float(1e9 * success * payload / slot_ns), collision**attempts
