"""`zoo tune`.

`tune` lists the `candidates`, lets `search` choose among them, and has the `runner` build and time
each. `trials` ranks the results.
"""
