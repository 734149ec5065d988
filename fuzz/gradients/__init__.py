"""Random differentiable pipelines, whose gradients must match finite differences."""
