"""Read and write the rows of the checkpointer's tables."""
