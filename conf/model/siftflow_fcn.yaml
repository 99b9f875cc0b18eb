_target_: stoker.models.siftflow.Torchvision
architecture: fcn_resnet50 # or fcn_resnet101, deeplabv3_resnet50, lraspp_mobilenet_v3_large, ...
weights: null # imagenet or coco (downloaded by torchvision), or a state dict's file
class_balance: 0 # 1 weighs each class by 1 / its frequency
optimizer: {_target_: torch.optim.SGD, lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
scheduler: {_target_: torch.optim.lr_scheduler.MultiStepLR, milestones: [30, 45], gamma: 0.1}
