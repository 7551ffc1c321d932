# The street of urban.yaml, under the learned controller `sac` with the weights that come with vecsim.
name: urban-sac
duration: 60 s
warmup: 1 s
slot: 5 ms
seed: 1

vehicles:
  count: 60

tasks:  # rate is per vehicle; at most a share epsilon may miss the deadline
  game: {rate: 30/s, size: 12 kbit, cycles_per_bit: 410, deadline: 30 ms, epsilon: 0.01}
  vr:   {rate: 10/s, size: 40 kbit, cycles_per_bit: 300, deadline: 30 ms, epsilon: 0.01}
  ar:   {rate: 18/s, size: 20 kbit, cycles_per_bit: 260, deadline: 30 ms, epsilon: 0.01}

links:
  mmwave:
    bandwidth: 20 MHz
    sinr: 51 dB  # at 1 m
    distance: 60 m
    path_loss_exponent: 2.45
    nakagami_m: 2
    coherence: 10 ms
  dsrc:
    rate: 27 Mbit/s
    access_delay: {distribution: pareto, minimum: 1.2 ms, shape: 2.5, cap: 20 ms}
  cv2i:
    rate: 27 Mbit/s  # reserved for each task type

server:
  cores: 10
  core_frequency: 4 GHz
  execution: per_core
  kappa: 1e-27  # a core draws kappa * frequency^3 watts

cost:
  energy: 1  # per joule
  data: 10   # per Mbit sent over C-V2I

controller:
  name: sac  # add `weights: FOLDER` for your own, from `vecsim train urban-sac.yaml`
