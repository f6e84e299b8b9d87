"""How each fused operation runs on a target."""
