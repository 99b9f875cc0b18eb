name: extract
_target_: stoker.models.extract.Extract
out: null # a folder; for images, also a file whose name ends in .h5
maps: false # true writes the last feature map [C,h,w] in place of one vector
