"""What jobs do, and the Celery app and embedded runner that call it."""
