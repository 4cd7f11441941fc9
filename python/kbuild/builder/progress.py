"""How a build tells its caller what it is doing."""


class Progress:
    """Says nothing. The command line and the build backend override it."""

    def notice(self, text: str) -> None:
        """Something that the user should read, such as a download or a compiler's warning."""

    def step(self, done: int, total: int, name: str) -> None:
        """`name` has been compiled or linked; with `done` at 0, the work is starting."""

    def download(self, done: int, total: int | None, name: str) -> None:
        """`done` bytes of the file `name` have arrived. Not every server gives the `total`."""
