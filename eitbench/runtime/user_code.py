"""Records whether this process has executed user code.

User code is any method, phantom function or mask function other than an unmodified built-in. It
can patch a library for the rest of the process, so later outputs must not enter the shared cache.
"""

_has_executed = False


def record_user_code_execution() -> None:
    """Record that this process is about to import or call user code."""
    global _has_executed
    _has_executed = True


def has_executed_user_code() -> bool:
    """Return whether this process has imported or called user code."""
    return _has_executed
