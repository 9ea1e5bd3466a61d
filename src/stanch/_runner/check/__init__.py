"""`stanch check` and `assert_no_leak`: call a function many times, with checkpoints between."""
