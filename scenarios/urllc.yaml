# Short safety messages with a 10 ms deadline, which at most one task in 100,000 may miss.
# A tail this deep needs a long run: use `vecsim validate`, or `vecsim bound`.
name: urllc
duration: 300 s
warmup: 1 s
slot: 1 ms
seed: 1

vehicles:
  count: 80

tasks:
  brake:   {rate: 20/s, size: 300 B, cycles_per_bit: 500, deadline: 10 ms, epsilon: 1e-5}
  platoon: {rate: 30/s, size: 800 B, cycles_per_bit: 300, deadline: 10 ms, epsilon: 1e-5}

links:
  mmwave:
    bandwidth: 10 MHz
    sinr: 54 dB  # at 1 m
    distance: 60 m
    path_loss_exponent: 2.45
    nakagami_m: 3
    coherence: 1 ms
  dsrc:
    rate: 12 Mbit/s
    access_delay: {distribution: exponential, mean: 0.3 ms}
  cv2i:
    rate: 10 Mbit/s

server:
  cores: 4
  core_frequency: 3 GHz
  execution: per_core
  kappa: 1e-27

cost:
  energy: 1
  data: 10

controller:
  name: fixed
  cpu: {brake: 0.3, platoon: 0.58}
  split: {mmwave: 0.7, dsrc: 0.2, cv2i: 0.1}
