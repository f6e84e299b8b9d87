"""Assignment, views and aliases, on top of a pure IR."""
