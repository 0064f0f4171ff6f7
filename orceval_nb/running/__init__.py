"""Starting, following and continuing runs."""
