# NHP on EasyTPP's split of Taxi.
# Chosen on the validation split. Give the files with --data.path, --data.validation_path and --data.test_path.
model:
  encoder: none
  decoder: nhp
train:
  epochs: 100
  patience: 100
  schedule: cosine
  learning_rate: 0.01
  clip_norm: 1.0
  weight_decay: 0.01
  averaging: 1.0
  shards: 6
