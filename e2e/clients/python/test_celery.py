"""A Celery worker runs jobs, with the proxy as both broker and result store."""

import os

from celery import Celery, group
from celery.contrib.testing.worker import start_worker

url = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"
app = Celery(broker=url, backend=url)


@app.task
def add(x, y):
    return x + y


with start_worker(app, perform_ping_check=False, shutdown_timeout=90):
    assert add.delay(40, 2).get(timeout=90) == 42
    assert group(add.s(i, i) for i in range(3))().get(timeout=90) == [0, 2, 4]
