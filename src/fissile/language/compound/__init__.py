"""Arrays whose element type kernels lack, held as arrays of types that they have.

A structured array is an array for each field (`records`), and dates are `int64` ticks (`times`).
Each is a `Proxy`, so whatever is not compiled here is a host call on the real array.
"""
