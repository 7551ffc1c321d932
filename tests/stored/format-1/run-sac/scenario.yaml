name: scenario
duration: 2 s
warmup: 1 s
slot: 5 ms
seed: 1
replications: 1
arrivals: continuous
vehicles: {count: 1}
tasks:
  a:
    rate: 300/s
    size: {distribution: exponential, mean: 1 kbit}
    cycles_per_bit: 1000.0
    deadline: 10 ms
    epsilon: 0.01
    return_delay: 0 ns
links:
  cv2i: {rate: 5 Mbit/s}
server: {cores: 1, core_frequency: 1 GHz, execution: per_core, kappa: 1e-27}
cost: {energy: 1.0, data: 0.0}
controller:
  name: sac
  training: {updates: 6, snapshots: 2, batch: 8, width: 8, environments: 4}
  weights: weights.safetensors
