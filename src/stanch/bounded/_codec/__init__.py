"""Turn values into bytes or JSON text, and back."""
