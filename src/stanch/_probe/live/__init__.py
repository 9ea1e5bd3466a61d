"""The probe in a running program: its units, children and servers, and `attach --inject`."""
