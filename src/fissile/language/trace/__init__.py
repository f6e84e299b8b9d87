"""The tracer: its scopes, its inputs, and run-time branches, loops and errors."""
