"""The base class, parameters, inputs and outputs that the nodes have in common."""
