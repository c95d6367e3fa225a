"""Static 8-bit quantisation of convolutional networks: activations stay bytes between layers.

`layers` finds what can run in integers, and `activations` samples it on real inputs. `balance`
evens out the channels, `grids` rounds, `sensitivity` says which layers to spare, and `writing`
rewrites the graph. `quantise` calls them in that order.
"""
