"""Python's objects that outlive a call: how a trace reads them, and records its changes to them.

A trace never changes such an object. `world` guards each read, and keeps each write in an overlay
or in a container's twin. `recipes` turns those into the code that makes the changes at each call.
`ownership` says whose a class or a function is, and `kinds` what each value is to a trace.
"""
