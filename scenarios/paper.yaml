# The setting of Wu et al., "URLLC-Awared Resource Allocation for Heterogeneous Vehicular Edge Computing".
# Links, server, prices and targets follow its Table I; docs/departures.md lists what we had to choose.
# The CPU is only 1.3% loaded, so urban.yaml is the better test of a controller.
name: paper
duration: 5 s  # 5,000 slots
slot: 1 ms
seed: 1
arrivals: slotted

vehicles:
  count: 100

tasks:  # 10 tasks of each type in a mean slot
  game: {rate: 100/s, size: 620 bit, cycles_per_bit: 54633, deadline: 30 ms, epsilon: 0.01}
  vr:   {rate: 100/s, size: 620 bit, cycles_per_bit: 40305, deadline: 30 ms, epsilon: 0.01}
  ar:   {rate: 100/s, size: 620 bit, cycles_per_bit: 34532, deadline: 30 ms, epsilon: 0.01}

links:
  mmwave:
    bandwidth: 20 MHz
    sinr: 85 linear
    distance: 1 m
    path_loss_exponent: 2.45
    nakagami_m: 5
    coherence: 1 ms
  dsrc:
    rate: 27 Mbit/s
    access_delay: {distribution: pareto, mean: 2 ms, shape: 2.5}
  cv2i:
    rate: 27 Mbit/s

server:
  cores: 10
  core_frequency: 6000 GHz
  execution: pooled
  kappa: 1.5625e-35

cost:
  energy: 500
  data: 250

controller:
  name: eaeo
