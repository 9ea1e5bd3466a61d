"""What Linux says about processes, memory and sockets. No other folder reads /proc or cgroups."""
