"""Path loss and line of sight, from 3GPP TR 38.901 (clause 7.4) and TR 37.885. The engine compiles these functions."""

import math

MODELS = ("power_law", "umi", "uma", "v2v_urban", "v2v_highway")
POWER_LAW, UMI, UMA, V2V_URBAN, V2V_HIGHWAY = range(len(MODELS))

# By model. Pairs are with and without a line of sight.
SITE_HEIGHTS = (0.0, 10.0, 25.0, 5.0, 5.0)
SHADOW_DECIBELS = ((0.0, 0.0), (4.0, 7.82), (4.0, 6.0), (3.0, 4.0), (3.0, 4.0))
SHADOW_METRES = ((1.0, 1.0), (10.0, 13.0), (37.0, 50.0), (10.0, 13.0), (10.0, 13.0))
SIGHT_METRES = 50.0


def compute_path_loss(
    model: int, has_los: bool, distance: float, gigahertz: float, site_height: float, vehicle_height: float
) -> float:
    """Return the loss in decibels over `distance` metres. The minimum distance is 10 m."""
    distance = max(distance, 10.0)
    log_d, log_f = 0.5 * math.log10(distance**2 + (site_height - vehicle_height) ** 2), math.log10(gigahertz)
    if model >= V2V_URBAN:
        if not has_los:
            return 36.85 + 30 * log_d + 18.9 * log_f
        return 38.77 + 16.7 * log_d + 18.2 * log_f if model == V2V_URBAN else 32.4 + 20 * log_d + 20 * log_f
    base, slope, breakpoint_slope = (32.4, 21.0, 9.5) if model == UMI else (28.0, 22.0, 9.0)
    breakpoint_m = 4 * (site_height - 1) * (vehicle_height - 1) * gigahertz / 0.3
    loss = base + slope * log_d + 20 * log_f
    if distance > breakpoint_m:
        loss = (
            base
            + 40 * log_d
            + 20 * log_f
            - breakpoint_slope * math.log10(breakpoint_m**2 + (site_height - vehicle_height) ** 2)
        )
    if has_los:
        return loss
    if model == UMI:
        return max(loss, 22.4 + 35.3 * log_d + 21.3 * log_f - 0.3 * (vehicle_height - 1.5))
    return max(loss, 13.54 + 39.08 * log_d + 20 * log_f - 0.6 * (vehicle_height - 1.5))


def compute_los_probability(model: int, distance: float) -> float:
    """Return the probability of a line of sight at `distance` metres."""
    if model == V2V_URBAN:
        return min(1.0, 1.05 * math.exp(-0.0114 * distance))
    if model == V2V_HIGHWAY:
        near = min(1.0, 2.1013e-6 * distance**2 - 0.002 * distance + 1.0193)
        return near if distance <= 475 else max(0.0, 0.54 - 0.001 * (distance - 475))
    if distance <= 18:
        return 1.0
    return 18 / distance + math.exp(-distance / (36 if model == UMI else 63)) * (1 - 18 / distance)


def compute_blocker_loss(distance: float, site_height: float, vehicle_height: float, deviate: float) -> float:
    """Return the decibels that a blocking 1.6 m car adds in TR 37.885, at a standard normal `deviate`."""
    if min(site_height, vehicle_height) > 1.6:
        return 0.0
    mean, deviation = (9.0, 4.5) if max(site_height, vehicle_height) < 1.6 else (5.0, 4.0)
    return max(mean + max(0.0, 15 * math.log10(max(distance, 1.0)) - 41) + deviation * deviate, 0.0)
