# bfcnet-nano on the data of small-bfcnet.yaml. Pass one of that recipe's runs as --teacher.
version: 1
size: 64
max_steps: 6000
augment: {zoom: [1, 1], drop_rgb: 0, drop_tir: 0, misalign_px: 0}

tables:
  distillation:
    rows:
      Alone: [teacher=null]
      Distilled: [""]
