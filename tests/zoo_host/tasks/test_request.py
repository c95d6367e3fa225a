"""What a worker is sent."""

import os
from types import SimpleNamespace

from zoo._tasks.request import make_request


def test_a_pipe_is_read_by_the_process_that_holds_it():
    reading, writing = os.pipe()
    os.write(writing, b"a picture")
    os.close(writing)
    model = SimpleNamespace(name="pictures", task="image-classification")
    try:
        assert make_request(model, image=f"/dev/fd/{reading}").medium == b"a picture"
    finally:
        os.close(reading)
