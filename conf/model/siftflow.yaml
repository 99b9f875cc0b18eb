_target_: stoker.models.siftflow.Small
width: 16 # channels of the small network that is used without a backbone
class_balance: 0 # P weighs each class by its frequency to the power -P; complement, by 1 - its frequency
backbone: null # a timm name, such as resnet18.a1_in1k
weights: pretrained # the backbone's published ones; or their file; or null
freeze: false # true trains only the head
head_width: 256 # of the two layers on the backbone
backbone_lr_factor: 0.003 # times optimizer.lr
keep_features: false # true keeps a frozen backbone's features in the cache, for steps that draw nothing
optimizer: {_target_: torch.optim.AdamW, lr: 0.01}
scheduler: null
