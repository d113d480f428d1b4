# A wider model for MovieLens-1M, which benchmarks/ranking.py trains. The file has no times, so the
# cheaper time law is enough.
model:
  hidden_size: 96
  mark_size: 96
  dropout: 0.2
  time_law: steps
train:
  epochs: 10
  patience: 10
  schedule: cosine
