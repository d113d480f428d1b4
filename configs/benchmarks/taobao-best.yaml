# The best model on the validation split of EasyTPP's Taobao. Train it on gaps that are spread over their lattice, as
# benchmarks/published.py does: otherwise so many knots learn the lattice.
# Give the files with --data.path, --data.validation_path and --data.test_path.
model:
  encoder: none
  decoder: stream
  time_law: steps  # It scores better than the default on the validation split.
  hidden_size: 32
  mark_size: 16
  time_size: 16
  knots: 192
train:
  epochs: 60
  patience: 60
  schedule: cosine
  learning_rate: 0.01
  clip_norm: 1.0
  weight_decay: 0.3
  averaging: 3.0
