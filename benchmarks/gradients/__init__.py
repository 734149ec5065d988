"""Forward and backward with no schedule, beside `torch.compile`."""
