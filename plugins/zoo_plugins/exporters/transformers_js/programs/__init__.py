"""For each task, the JavaScript that gives the original's answer."""
