"""The parts of decoders and encoders: histories, time laws, mark laws and embeddings."""
