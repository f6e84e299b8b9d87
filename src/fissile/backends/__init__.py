"""Back ends: emit, compile, allocate, copy and launch."""
