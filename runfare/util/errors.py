"""Expected failures, which are reported with a message instead of a traceback."""


class RunfareError(Exception):
    """A failure whose message names the cause. The command line exits 1."""


class InputError(RunfareError, ValueError):
    """Bad input, with the file, key or row named. The command line exits 2."""


def describe_error(error: Exception) -> str:
    explained = isinstance(error, RunfareError | OSError)
    return str(error) if explained else f"unexpected {type(error).__name__}: {error}"
