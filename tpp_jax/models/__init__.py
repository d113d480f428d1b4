"""The networks: decoders, the parts of which a factored decoder is made, and encoders."""
