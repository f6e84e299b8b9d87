"""Programs that several tests share, written by hand or drawn from a seed."""
