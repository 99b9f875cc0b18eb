_target_: stoker.models.detection.Pretrained
head: contrastive # or wsddn
backbone: alexnet # the nearest in torchvision to VGG-F; or vgg16, resnet18, resnet50
weights: imagenet # from torchvision; or a state dict's file; or null
nms_iou: 0.4 # a box is dropped if it overlaps a better one by more than this
max_detections: 100 # for each image and class
optimizer: {_target_: torch.optim.SGD, lr: 5.0e-3, momentum: 0.9, weight_decay: 5.0e-4}
scheduler: {_target_: torch.optim.lr_scheduler.MultiStepLR, milestones: [10], gamma: 0.1}
