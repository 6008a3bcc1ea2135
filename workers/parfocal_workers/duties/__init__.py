"""What supervisors do at intervals. `registry.py` names them all, those of the service too."""
