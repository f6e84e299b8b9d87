"""Methods for a `Generate` whose neighbouring items share what they read."""
