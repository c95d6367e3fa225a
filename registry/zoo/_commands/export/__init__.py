"""`zoo export`.

`export` tells the story, with `sizes` for formats that fix them and `target` for `--for`. `files`
and `readme` are the worker's side.
"""
