"""`zoo tune`.

`tune` lists the `candidates`, lets `search` choose among them, and has the `runner` time and
measure each of the `forms`. `trials` ranks the results.
"""
