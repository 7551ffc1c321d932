# Three kilometres of motorway with a site every 250 m. One site fails for 10 s, and later demand doubles near another.
name: highway
duration: 60 s
warmup: 1 s
seed: 1

vehicles:
  count: 240
  highway: {length: 3 km, lanes: 3, speed: {distribution: uniform, minimum: 90 km/h, maximum: 130 km/h}}

sites: {spacing: 250 m}
handover: {hysteresis: 20 m, interruption: 50 ms}

tasks:
  awareness: {rate: 10/s, source: periodic, size: 800 B, cycles_per_bit: 400, deadline: 50 ms, epsilon: 0.01}
  perception: {rate: 8/s, size: {distribution: lognormal, mean: 60 kbit, sigma: 0.4, cap: 300 kbit}, cycles_per_bit: 200, deadline: 80 ms, epsilon: 0.01}

links:
  mmwave:
    bandwidth: 100 MHz
    path_loss: v2v_highway
    blockage: {share: 0.05, duration: 400 ms}
  dsrc: {model: csma, rate: 12 Mbit/s}
  cv2i:
    rate: 20 Mbit/s
    access_delay: {distribution: uniform, minimum: 4 ms, maximum: 14 ms}

server: {cores: 4, core_frequency: 3 GHz}
cost: {energy: 1, data: 10}

events:
  - {at: 20 s, duration: 10 s, fail: {site: 4}}
  - {at: 40 s, duration: 10 s, demand: {factor: 2, type: perception, site: 9}}

controller:
  name: fixed
  cpu: {awareness: 0.15, perception: 0.45}
  split:
    awareness: {dsrc: 0.95, cv2i: 0.05}
    perception: {mmwave: 0.95, cv2i: 0.05}
