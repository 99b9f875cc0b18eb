_target_: stoker.models.siftflow.Pretrained
head: fcn # or deeplabv3, lraspp
backbone: resnet50 # or resnet101, mobilenet_v3_large
weights: imagenet # or coco, both from torchvision; or a state dict's file; or null
class_balance: 0 # P weighs each class by its frequency to the power -P; complement, by 1 - its frequency
optimizer: {_target_: torch.optim.SGD, lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
scheduler: {_target_: torch.optim.lr_scheduler.MultiStepLR, milestones: [30, 45], gamma: 0.1}
