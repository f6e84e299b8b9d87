"""The public transforms. Each traces the user's function in place, and hands its IR on."""
