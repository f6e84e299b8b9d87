"""Programs of other kinds, types and sizes, which show that the tuning is not for named ones."""
