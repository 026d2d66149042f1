"""Node declarations, the rule table, and the calls that consult it. Nothing here knows any node."""

from .calls import average_energy, log_evidence, marginal, message, plate_message
from .cards import explain, rule_coverage
from .errors import RuleInputError, RuleNotFoundError
from .inputs import observed, proper
from .node import Algorithm, Interface, node, nodespec
from .plates import Plate
from .rules import energy_rule, evidence_rule, marginal_rule, message_rule, plate_rule

__all__ = [
    "Algorithm",
    "Interface",
    "Plate",
    "RuleInputError",
    "RuleNotFoundError",
    "average_energy",
    "energy_rule",
    "evidence_rule",
    "explain",
    "log_evidence",
    "marginal",
    "marginal_rule",
    "message",
    "message_rule",
    "node",
    "nodespec",
    "observed",
    "plate_message",
    "plate_rule",
    "proper",
    "rule_coverage",
]
