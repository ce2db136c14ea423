"""What reading some rows comes to, in a form that can be compared."""

from tabserve.errors import TabserveError


def outcome(read, *arguments):
    try:
        rows = read(*arguments)
    except TabserveError as error:
        return str(error)
    return repr(rows.values.tolist()), rows.texts, rows.warnings
