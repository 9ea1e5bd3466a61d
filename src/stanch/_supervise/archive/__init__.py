"""The folders that `supervise --out` keeps, one for each instance."""
