"""The order in which a reading describes code: first all that can run, and then the rest."""

from collections import deque
from collections.abc import Callable

from orceval_nb.functions.members import CONSTRUCTORS

Method = tuple[type, str, object]
"""A class, and the name and value of one of its methods."""


class Agenda:
    """What is waiting to be described. Only code that can run counts for its writes: a setter does not."""

    def __init__(
        self, is_own: Callable[[object], bool], describe: Callable[[type, str, object], None]
    ) -> None:
        self._is_own, self._describe = is_own, describe
        self.soon: deque[Callable[[], object]] = deque()
        self.idle: deque[Callable[[], object]] = deque()
        self.methods: list[Method] = []
        self.mentioned: set[str] = set()
        self.is_running = True

    def follow_running(self, *, is_class: bool) -> list[Method]:
        """Describe all that can run, and return the methods among it."""
        running: list[Method] = []
        while True:
            while self.soon:
                self.soon.popleft()()
            called = [each for each in self.methods if is_class or self._may_run(*each[:2])]
            if not called:
                return running
            self.methods = [each for each in self.methods if all(each is not other for other in called)]
            running += called
            for method in called:
                self._describe(*method)

    def follow_the_rest(self) -> None:
        """Describe what no call reaches, such as unused methods and the classes in annotations."""
        self.is_running = False
        while self.soon or self.idle or self.methods:
            if self.methods:
                self._describe(*self.methods.pop(0))
            else:
                (self.soon or self.idle).popleft()()

    def _may_run(self, cls: type, name: str) -> bool:
        if name in CONSTRUCTORS:
            return cls.__name__ in self.mentioned
        is_hook = any(name in vars(base) for base in cls.__mro__ if not self._is_own(base))
        return name in self.mentioned or name.startswith("__") or is_hook
