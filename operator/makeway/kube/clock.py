"""The time as controllers see it. A test replaces it with a virtual one."""

import time


class Clock:
    def now(self) -> float:
        """Epoch seconds, for what is stored in API objects or compared with them."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never jump, for how long something took."""
        return time.monotonic()
