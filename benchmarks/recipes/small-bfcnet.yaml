# BFCNet's comparisons, scaled down for two cores. The data comes from benchmarks/small_pairs.py.
version: 1
model: bfcnet
network: {encoder: resnet18.a1_in1k}
size: 64
max_steps: 800
batch_size: 4
optimiser: {learning_rate: 1.0e-3}
augment: {zoom: [1, 1], drop_rgb: 0, drop_tir: 0, misalign_px: 0}

tables:
  fusion:
    rows:
      BFCNet: [""]
      Plain addition: [network.bem=add network.fam=add network.clm=add]
      Thermal only: [network.camera=tir]
      RGB only: [network.camera=rgb]
