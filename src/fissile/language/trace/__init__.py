"""The tracer's own state: its open scopes, its assumptions, its checks and its limits."""
