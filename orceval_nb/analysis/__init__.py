"""Summaries, comparisons, statistics and explanations, worked out from stored rows."""
