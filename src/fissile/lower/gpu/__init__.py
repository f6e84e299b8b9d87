"""Lowering for GPUs."""
