# The semi-supervised paper's table 3 at 1/8 of the labels, scaled down for two cores.
version: 1
model: limnet
network: {encoder: mobilenetv4_conv_small.e2400_r224_in1k, width: 64}
size: 128
stretch: true
labelled_share: 1/8
max_steps: 500
batch_size: 4
unlabelled_batch_size: 4
optimiser: {learning_rate: 1.0e-3}  # AdamW: the paper's SGD needs far more steps
augment: {zoom: [1, 1.25], colour: 0.2, crops_on_fire: 0}
loss: {fire_weight: 1, lovasz: 0}
pcc: {enabled: true}

tables:
  3:
    rows:
      Baseline: [network.fusion=add pcc.enabled=false, 70.4]
      + LIM: [pcc.enabled=false, 72.2]
      + PCC: [network.fusion=add, 73.5]
      + both: ["", 74.2]
      + weak-to-strong: [network.fusion=add pcc.enabled=false weak_to_strong.enabled=true]
      All labels: [network.fusion=add pcc.enabled=false labelled_share=1]
