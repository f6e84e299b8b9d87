"""Fission: a fused operation becomes a program for one piece, and a way to join the pieces.

    fold(n, i -> x[i] * x[i + 1])
    ->  piece:  fold(count, j -> w[first + j - start] * w[first + j + 1 - start])
        window: w = x[first : first + count + 1], so start = first
        merge:  fold(pieces, p -> partial[p])

A piece takes its bounds at run time and computes with the indices of the whole, so all pieces share
one binary and fail with the same message. It is an ordinary program, which any back end can run.

| Module | Holds |
|---|---|
| `outline` | the fused program as steps for the host, and the ways to split each |
| `scalars`, `effort` | the scalars between the steps, and a guess at each step's work |
| `closing` | makes a program of its own from a part of another |
| `windows` | the parts of its arrays that a piece reads |
| `splits`, `permutes`, `sorts` | the pieces of each kind of operation |
| `lookups` | an operation without its reads of an array that no device can hold |
| `ghosts` | several steps of a stencil on one piece, between two exchanges of halos |
| `joins` | programs that cut and join arrays |
"""
