name: multihop
duration: 6 s
warmup: 5 s
slot: 5 ms
seed: 1
replications: 1
arrivals: continuous
vehicles:
  count: 40
  highway:
    length: 3.2 km
    lanes: 2
    speed: {distribution: uniform, minimum: 10 m/s, maximum: 20 m/s}
  step: 100 ms
  cpu: {frequency: 1.5 GHz, kappa: 1e-27}
tasks:
  video:
    rate: 0.5/s
    size: {distribution: uniform, minimum: 4 Mbit, maximum: 8 Mbit}
    cycles_per_bit: 150.0
    deadline: 1 s
    epsilon: 0.05
    return_delay: 0 ns
    source: poisson
    bursts: {on: 100 ms, off: 900 ms}
  planning:
    rate: 0.5/s
    size: {distribution: uniform, minimum: 1.6 Mbit, maximum: 4 Mbit}
    cycles_per_bit: 390.0
    deadline: 1 s
    epsilon: 0.05
    return_delay: 0 ns
    source: poisson
    bursts: {on: 100 ms, off: 900 ms}
links:
  mmwave: {range: 300 m, min_sinr: -5 dB, path_loss: power_law, bandwidth: 100 MHz, frequency: 28 GHz, power: 23 dBm, 
      antenna_gain: 30 dB, noise_figure: 7 dB, vehicle_height: 1.5 m, line_of_sight: random, shadowing: true, sinr: 70 
      dB, path_loss_exponent: 2.45, nakagami_m: 3.0, coherence: 10 ms}
server: {cores: 1, core_frequency: 6 GHz, execution: reserved, minimum_grant: 0.1, kappa: 1e-27}
cost: {energy: 1.0, data: 0.0}
controller:
  name: gapo
  training: {iterations: 2, snapshots: 1, environments: 4}
  weights: weights.safetensors
sites:
- {x: 800 m, y: 9 m}
- {x: 1.2 km, y: 9 m}
handover: {hysteresis: 20 m, interruption: 50 ms}
events: []
backhaul: {topology: line, rate: 50 Mbit/s, latency: 2 ms}
