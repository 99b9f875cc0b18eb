# The names that no plugin may take. Never add one: a plugin that is already out there may have it.
# Any other step or choice of Stoker's gives way to a plugin's of the same name.
step: [batch_standardize, cap_proposals, center_crop, channel_order, clip, color_jitter, fit, hflip, history,
  min_box_size, normalize, normalize_features, one_labelled_pixel, options, pad, pad_boxes, pad_to_largest,
  random_crop, random_resized_crop, random_scale, random_stretch, resize, right_align, shift_labels, standardize,
  start_end, time_mask, top_proposals, trim, views, whole_image_box, window, zero_padding]
dataset: [detection, sequential, siftflow, ucf101, visdial]
experiment: [detection_contextlocnet, detection_wsddn, sequential_lstm, siftflow_fcn, ucf101_r2plus1d, visdial_lf,
  visdial_lf_att, visdial_mn, visdial_mn_att]
launcher: [joblib, slurm, submitit]
loader: [default]
logger: [csv, tensorboard]
model: [detection, detection_contextlocnet, detection_wsddn, r2plus1d, sequential, siftflow, siftflow_fcn, ucf101,
  visdial, visdial_large]
task: [bench, cache, check, list, predict, preview, test, train]
trainer: [default]
