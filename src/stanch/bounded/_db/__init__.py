"""SQLite and PostgreSQL behind one interface. Start at database.py."""
