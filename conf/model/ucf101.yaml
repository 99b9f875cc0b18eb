_target_: stoker.models.ucf101.Small
width: 16 # channels of the small network that is used without a backbone
dropout: 0.1 # the probability, in training
label_smoothing: 0 # of the cross-entropy, from 0 to 1
backbone: null # a video network of torchvision, such as r3d_18; or a timm name, such as resnet18.a1_in1k
weights: pretrained # the backbone's published ones; or their file; or null
freeze: false # true trains only the head
backbone_lr_factor: 0.03 # times optimizer.lr
keep_features: false # true keeps a frozen backbone's features in the cache, for steps that draw nothing
optimizer: {_target_: torch.optim.AdamW, lr: 0.003}
scheduler: null # such as {_target_: torch.optim.lr_scheduler.StepLR, step_size: 10}
