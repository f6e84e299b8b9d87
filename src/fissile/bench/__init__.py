"""`fissile bench`: workloads, the systems that run them, and the harness that compares them."""
