"""A pydantic class as questions, and a reply as an instance of that class."""

from .form import Decision, Form, M
from .options import Levels, Options

__all__ = ["Decision", "Form", "Levels", "M", "Options"]
