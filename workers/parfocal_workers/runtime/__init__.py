"""The processes that run jobs and duties."""
