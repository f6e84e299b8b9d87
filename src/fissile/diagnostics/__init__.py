"""How every layer says what it is doing: `timeline` for `fs.profile`, `debug` for FISSILE_DEBUG."""
