"""`stanch supervise`. Each start of the command is an instance, which messages call a copy or try.

Start at supervisor.py, whose loop runs service.py or job.py. Those apply the rules in policy.py.
"""
