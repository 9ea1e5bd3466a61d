"""`stanch supervise`. policy.py decides, service.py and job.py act, and supervisor.py runs them."""
