"""The support bot that `stanch demo` copies out and checks."""
