"""Logs, lists, histories and caches whose memory stays bounded. Import them from `stanch`."""
