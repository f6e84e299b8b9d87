"""Types, errors, the array IR and the kernel IR. Imports nothing else from fissile."""
