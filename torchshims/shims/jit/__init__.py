"""What `torch.jit` refuses to start on."""
