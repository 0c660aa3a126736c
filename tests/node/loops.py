"""Keeps sending requests while a test changes something."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_MOST_REQUESTS, _PAUSE_SECONDS = 5000, 0.1


@contextmanager
def meanwhile(request):
    """Gives the list of what each call has returned. The first that fails, fails the test."""
    answers, done = [], threading.Event()

    def repeat():
        while len(answers) < _MOST_REQUESTS and not done.wait(_PAUSE_SECONDS):
            answers.append(request(len(answers)))

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield answers
        finally:
            done.set()
            running.result()
