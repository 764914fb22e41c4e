"""What tensors, layers and optimizers do to a model of the autograd graph."""
