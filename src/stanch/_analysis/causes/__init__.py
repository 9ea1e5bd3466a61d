"""Stage 4, beside the verdict: choose from the evidence why each group of growth lasts."""
