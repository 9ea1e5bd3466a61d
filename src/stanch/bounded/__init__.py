"""Parts that keep everything and stay small. Import them from `stanch`."""
