# The best hazard decoder for EasyTPP's split of Taxi. taxi-lognormal.yaml scores a little more.
# Chosen on the validation split. Give the files with --data.path, --data.validation_path and --data.test_path.
model:
  encoder: none
  decoder: hazard
  hidden_size: 32
  mark_size: 16
  time_size: 16
  knots: 24
train:
  epochs: 60
  patience: 60
  schedule: cosine
  learning_rate: 0.01
  clip_norm: 1.0
  weight_decay: 0.3
  averaging: 3.0
  shards: 6
