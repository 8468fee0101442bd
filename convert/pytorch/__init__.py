"""Networks as PyTorch users write them: found by their tensors, under whatever names."""
