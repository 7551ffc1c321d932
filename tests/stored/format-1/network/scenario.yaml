name: scenario
duration: 2 s
warmup: 1 s
slot: 5 ms
seed: 1
replications: 1
arrivals: continuous
vehicles: {trace: input-vehicles-trace.xml, coordinates: metres, step: 100 ms}
tasks:
  a:
    rate: 300/s
    size: {distribution: exponential, mean: 1 kbit}
    cycles_per_bit: 1000.0
    deadline: 10 ms
    epsilon: 0.01
    return_delay: 0 ns
    source: poisson
    bursts: {on: 100 ms, off: 900 ms}
links:
  cv2i: {range: 1 km, min_sinr: -5 dB, path_loss: power_law, bandwidth: 20 MHz, frequency: 3.5 GHz, power: 23 dBm, 
      antenna_gain: 15 dB, noise_figure: 7 dB, vehicle_height: 1.5 m, line_of_sight: random, shadowing: true, coherence: 
      10 ms, sinr: 20 dB, required_sinr: 10 dB, rate: 5 Mbit/s}
server: {cores: 1, core_frequency: 1 GHz, execution: per_core, minimum_grant: 0.1, kappa: 1e-27}
cost: {energy: 1.0, data: 0.0}
controller:
  name: fixed
  cpu: {a: 1}
sites:
- {x: 0 m, y: 9 m}
- {x: 40 m, y: 9 m}
handover: {hysteresis: 20 m, interruption: 50 ms}
events: []
