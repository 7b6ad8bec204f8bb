"""Sampling on vLLM's own server, which goes on writing while the trainer trains.

`process` starts a server, `client` calls it, and `transfer` hands it weights. `sampler` makes a
`Sampler` of those three, and `overlap` keeps it busy with the episodes of the steps to come.
"""
