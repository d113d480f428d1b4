# Amazon reviews, with the sizes of Table A in the supplement of Boyd et al. (2020) and the paper's estimators.
# Give the log with --data.path; docs/how-to/read-a-log.md has the settings for raw dumps.
data:
  max_marks: 1000  # as in the raw dump's recipe; the paper had 737 marks, which this keeps whole
  references: other
model:
  decoder: nhp  # or rmtpp
  encoder: mixture  # or none
  time_embedding: sinusoidal
  time_size: 64
  mark_size: 32
  encoder_size: 64
  latent_size: 32
  hidden_size: 64
train:
  integrator: uniform
  points: 150
  warp: false
  draws: 1
  beta: 0.001
eval:
  integrator: uniform
  points: 500
  warp: false
  draws: 5
  next_event_samples: 10000
