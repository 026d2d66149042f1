"""The two errors that a call to a rule can raise."""


class RuleInputError(ValueError):
    """An input has the wrong type, shape or value. The text names the interface and what it needs."""


class RuleNotFoundError(RuleInputError):
    """No rule reads these inputs. The text shows the nearest valid call."""
