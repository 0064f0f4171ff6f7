"""The exit codes."""

PASSED = 0
FAILED = 1
BROKEN = 2
"""Also argparse's code for bad usage."""
INTERRUPTED = 130

BY_OUTCOME = {"passed": PASSED, "failed": FAILED, "broken": BROKEN}
