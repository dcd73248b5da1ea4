# The semi-supervised paper, section 4.1. Its data is FLAME 1 or D-Fire.
version: 1
model: limnet
size: 256
stretch: true
crop: null
epochs: 100
batch_size: 8
unlabelled_batch_size: 16
optimiser: {name: sgd, learning_rate: 0.001, momentum: 0.9, weight_decay: 5.0e-4, clip_norm: null,
            schedule: exponential, decay: 0.95, decay_epochs: 10}
augment: {zoom: [1, 1.25], colour: 0.2, crops_on_fire: 0}
loss: {fire_weight: 1, lovasz: 0}
pcc: {enabled: true, alpha: 0.85, epsilon: 0.35}

# Each row is its settings, then the paper's mIoU for each labelled fraction in `shares`.
# Tables 3 and 4 give the mIoU on FLAME, then on D-Fire.
tables:
  1:
    shares: [1/8, 1/4, 1/2, 1]
    rows:
      ResNet: ["", [74.2, 76.3, 82.6, 90.4]]
      Transformer: [&transformer network.encoder=pvt_v2_b3.in1k network.width=464,
                    [75.4, 78.5, 84.5, 91.6]]
  2:
    shares: [1/8, 1/4, 1/2, 1]
    rows:
      ResNet: ["", [77.6, 79.5, 85.8, 92.8]]
      Transformer: [*transformer, [79.8, 82.5, 86.7, 93.7]]
  3:
    shares: [1/8, 1/4, 1/2]
    rows:
      Baseline: [network.fusion=add pcc.enabled=false, [70.4 / 72.8, 71.8 / 73.9, 77.6 / 79.4]]
      + LIM: [pcc.enabled=false, [72.2 / 75.7, 73.6 / 77.7, 79.9 / 83.5]]
      + PCC: [network.fusion=add, [73.5 / 76.1, 74.8 / 78.4, 80.4 / 83.7]]
      + both: ["", [74.2 / 77.6, 76.3 / 79.5, 82.6 / 85.8]]
  4:
    shares: [1/2]
    rows:
      Baseline: [network.fusion=add pcc.enabled=false, 77.6 / 79.4]
      + CBAM: [network.fusion=cbam pcc.enabled=false, 79.4 / 83.4]
      + SE: [network.fusion=se pcc.enabled=false, 78.5 / 82.9]
      + ECA: [network.fusion=eca pcc.enabled=false, 78.6 / 81.1]
      + LIM: [pcc.enabled=false, 79.9 / 83.5]
  5:
    shares: [1/2]
    rows:
      ResNet: ["", "82.6, 37.9 M, 338 s"]
      Transformer: [*transformer, "84.5, 53.7 M, 485 s"]
  6:
    shares: [1/8, 1/4, 1/2, 1]
    rows:
      256x256: ["", [74.2, 76.3, 82.6, 90.4]]
      384x384: [size=384, [74.6, 76.9, 82.9, 90.7]]
      512x512: [size=512, [74.8, 77.2, 83.0, 90.8]]
