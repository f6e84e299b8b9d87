"""The native runtime that `fissile.lower.gpu.state` describes, written in the kernel IR.

**Order.** All calls of a context submit to one queue, which runs its steps in order. So a call may
return before its steps have run, and a dead buffer may serve the next step at once. Steps are
numbered as they are submitted, and such a number is a *ticket*. Whatever touches a buffer outside
the queue, such as a copy to the host, first waits for the ticket `QUEUE.unsettled`.

**Threads.** The GIL guards everything here. A call lets go of it only between the polls of a wait
and the steps of a long loop, and when it asks Python for something.

**Failure.** A routine gives 1, or null, with an exception set or with the call's `cause` recorded.
"""
