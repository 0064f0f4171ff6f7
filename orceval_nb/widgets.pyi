from widgets import *  # noqa: F403
