# Eight unequal sites along a road, joined in a line. Vehicles compute too, and each task gets its own decision.
# Around the third site, one of the weakest, demand is five times as high.
name: multihop
duration: 60 s
warmup: 5 s
seed: 1

vehicles:
  count: 40
  highway: {length: 3200 m, lanes: 2, speed: {distribution: uniform, minimum: 10 m/s, maximum: 20 m/s}}
  cpu: {frequency: 1.5 GHz}

sites:
  - {name: A, x: 200 m, y: 15 m, server: {core_frequency: 6 GHz}}
  - {name: B, x: 600 m, y: 15 m, server: {core_frequency: 8 GHz}}
  - {name: C, x: 1000 m, y: 15 m, server: {core_frequency: 4 GHz}}
  - {name: D, x: 1400 m, y: 15 m, server: {core_frequency: 5 GHz}}
  - {name: E, x: 1800 m, y: 15 m, server: {core_frequency: 10 GHz}}
  - {name: F, x: 2200 m, y: 15 m, server: {core_frequency: 3 GHz}}
  - {name: G, x: 2600 m, y: 15 m, server: {core_frequency: 9 GHz}}
  - {name: H, x: 3000 m, y: 15 m, server: {core_frequency: 7 GHz}}

backhaul: {topology: line, rate: 50 Mbit/s, latency: 2 ms}

tasks:  # one a second from each vehicle, of a gigacycle on average
  video: {rate: 0.5/s, size: {distribution: uniform, minimum: 500 kB, maximum: 1000 kB}, cycles_per_bit: 150, deadline: 1 s, epsilon: 0.05}
  planning: {rate: 0.5/s, size: {distribution: uniform, minimum: 200 kB, maximum: 500 kB}, cycles_per_bit: 390, deadline: 1 s, epsilon: 0.05}

events:
  - demand: {factor: 5, site: C, radius: 250 m}

links:
  mmwave: {bandwidth: 100 MHz, sinr: 70 dB, path_loss_exponent: 2.45, nakagami_m: 3, coherence: 10 ms}

server: {cores: 1, core_frequency: 6 GHz, execution: reserved, minimum_grant: 0.1}

controller: earliest-finish
