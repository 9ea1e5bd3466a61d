"""Pool and SessionMap, and the cache that they share."""
