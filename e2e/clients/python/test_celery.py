"""A Celery worker runs jobs that are sent through another proxy. Each proxy is both broker and result store."""

import os

from celery import Celery, group
from celery.contrib.testing.worker import start_worker

url = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"
app = Celery(broker=url, backend=url)
other_url = f"redis://127.0.0.1:{os.environ['OTHER_PORT']}"
sender = Celery(broker=other_url, backend=other_url, set_as_current=False)


@app.task(name="add")
def add(x, y):
    return x + y


with start_worker(app, perform_ping_check=False, shutdown_timeout=90):
    assert sender.send_task("add", (40, 2)).get(timeout=90) == 42
    assert group(add.s(i, i) for i in range(3))().get(timeout=90) == [0, 2, 4]
