"""What a trace can assign: the cells and places under an `Acc`, and the slots of Python values."""
