# BFCNet (doi 10.3390/app151810268), section 3.1.3. Its data is Corsican with Rui et al.'s pairs.
version: 1
model: bfcnet
size: 512
stretch: true
crop: null
epochs: 100
copies: 4  # 2,002 pairs were augmented to 8,008
batch_size: 4
optimiser: {name: ranger, learning_rate: 5.0e-5, weight_decay: 5.0e-4, clip_norm: null,
            schedule: exponential, decay: 0.97}  # the paper gives no decay rate
augment: {zoom: [1, 1.25], rotate_deg: 15, colour: 0.2, crops_on_fire: 0, thermal_kinds: false,
          drop_rgb: 0, drop_tir: 0, misalign_px: 0}
pcc: {enabled: false}

# Each row is its settings, then the paper's fire IoU.
tables:
  3:
    by: source
    rows:
      UNet-RGB: [network.camera=rgb, {uav: 63.88, ground: 80.38}]
      UNet-T: [network.camera=tir, {uav: 61.91, ground: 76.11}]
      BFCNet: ["", {uav: 78.24, ground: 86.10}]
  4:
    by: lighting
    rows:
      BFCNet: ["", {day: 86.19, night: 89.61}]
  5:
    by: size
    rows:
      UNet-RGB: [network.camera=rgb, {S1: 57.04, S2: 71.65, S3: 84.77, S4: 85.97, S5: 91.34}]
      UNet-T: [network.camera=tir, {S1: 65.96, S2: 71.83, S3: 78.56, S4: 86.10, S5: 91.07}]
      BFCNet: ["", {S1: 75.14, S2: 81.94, S3: 87.50, S4: 89.07, S5: 94.44}]
  6:
    rows:
      Baseline: [network.bem=add network.fam=add network.clm=add, 83.57]
      BEM: [network.fam=add network.clm=add, 85.61]
      FAM: [network.bem=add network.clm=add, 86.37]
      CLM: [network.bem=add network.fam=add, 85.88]
      FAM + CLM: [network.bem=add, 86.72]
      BEM + CLM: [network.fam=add, 86.28]
      BEM + FAM: [network.clm=add, 86.97]
      BFCNet: ["", 88.25]
  7:
    rows:
      BFCNet: ["", 88.25]
      BEM w/o sum: [network.bem=no-sum, 86.79]
      BEM w/o mul: [network.bem=no-mul, 87.88]
      BEM w/o MSFE: [network.bem=no-msfe, 87.85]
      FAM w/o mul: [network.fam=no-mul, 86.27]
      FAM w/o CA: [network.fam=no-ca, 87.55]
      FAM w/o GC: [network.fam=no-gc, 86.79]
      CLM w/o Linear: [network.clm=no-linear, 85.44]
      CLM w/o Att: [network.clm=one-way, 86.55]
      CLM w/o Residual: [network.clm=no-residual, 87.07]
  8:
    rows:
      BFCNet: ["", "41.52 M, 121.79 G"]
