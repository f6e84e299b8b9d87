"""What the Fourier transforms of CPUs and of GPUs share."""
