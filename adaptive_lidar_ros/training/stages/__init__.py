"""The loss and the parameter groups of each training stage."""
