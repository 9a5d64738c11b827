"""Training in torch. `train.py` runs the steps in order: data, networks, stages, export."""
