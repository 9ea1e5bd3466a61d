"""A base class that adds `with`, `async with` and `aclose` to a class with a blocking `close`."""

from typing import Self

from ..guard._loops import off_loop


class Closeable:
    def close(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        """Like `close`, but does not block the event loop."""
        await off_loop(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
