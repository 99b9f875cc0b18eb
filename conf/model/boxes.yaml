_target_: stoker.models.boxes.Fcos
backbone: resnet18.a1_in1k # a timm name
weights: pretrained # the backbone's published ones; or their file; or null
freeze: false # true trains only the pyramid and the head
freeze_stem: true # false also trains the first layers, in a third more time
backbone_lr_factor: 0.3 # times optimizer.lr
width: 64 # channels of the pyramid and the head; the paper has 256
depth: 2 # convolutions in the head; the paper has 4
min_score: 0.05 # detections below it are dropped
nms_iou: 0.6 # a box is dropped if it overlaps a better one of its class by more than this
optimizer: {_target_: torch.optim.AdamW, lr: 0.002, weight_decay: 0.05}
scheduler: # a warm-up, and then a steady rate, so that a run can be extended
  {_target_: torch.optim.lr_scheduler.LinearLR, interval: step, start_factor: 0.05, total_iters: 20}
