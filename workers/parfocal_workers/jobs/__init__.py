"""What each kind of job does. `registry.py` names the handlers."""
