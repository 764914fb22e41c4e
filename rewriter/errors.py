"""The one error that users see as a message instead of a traceback."""


class RewriterError(Exception):
    """The tool could not do its job. The message names the cause."""
