"""Timing models side by side: a `race` of workers, each of which holds a `stopwatch`."""
