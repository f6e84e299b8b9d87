"""Array IR to a plan: host steps and kernels, in the kernel IR."""
