# The log-normal mixture on EasyTPP's split of Taxi.
# Chosen on the validation split. Give the files with --data.path, --data.validation_path and --data.test_path.
model:
  encoder: none
  decoder: lognormal
  cell: gru
  components: 16
  hidden_size: 64
  mark_size: 16
  time_size: 16
train:
  epochs: 60
  patience: 60
  schedule: cosine
  learning_rate: 0.022
  clip_norm: 1.0
  weight_decay: 0.28
  averaging: 8.0
  shards: 6
