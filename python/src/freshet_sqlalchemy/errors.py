from sqlalchemy.exc import InvalidRequestError


class CaptureError(InvalidRequestError):
    """A model or a write that cannot be captured. The message never holds a column's value."""
