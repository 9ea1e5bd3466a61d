"""Stage 1: line checkpoints up as series over units of work, and measure their trends."""
