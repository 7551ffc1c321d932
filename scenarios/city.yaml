# A small made-up town, from SUMO. The sites are in a spreadsheet; `market` has too few cores.
name: city
warmup: 1 s  # the duration is the trace's
seed: 1

vehicles:
  trace: city.fcd.csv.gz
  network: city.net.xml.gz

sites: city.sites.csv

tasks:
  game: {rate: 30/s, size: 12 kbit, cycles_per_bit: 410, deadline: 30 ms, epsilon: 0.01}
  vr:   {rate: 10/s, size: 40 kbit, cycles_per_bit: 300, deadline: 30 ms, epsilon: 0.01}
  ar:   {rate: 18/s, size: 20 kbit, cycles_per_bit: 260, deadline: 30 ms, epsilon: 0.01}

links:
  mmwave: {bandwidth: 100 MHz, path_loss: umi, blockage: {share: 0.05}}
  dsrc:
    rate: 27 Mbit/s
    access_delay: {distribution: pareto, minimum: 1.2 ms, shape: 2.5, cap: 20 ms}
  cv2i: {rate: 27 Mbit/s}

server: {cores: 8, core_frequency: 4 GHz}
cost: {energy: 1, data: 10}

controller:
  name: fixed
  cpu: {game: 0.36, vr: 0.34, ar: 0.25}
  split: {mmwave: 0.7, dsrc: 0.25, cv2i: 0.05}
