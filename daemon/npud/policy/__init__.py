"""Where the fault policy comes from: the default, then the vendor's files, then the user's YAML."""

from npud.policy.default import default_policy
from npud.policy.files import PolicyError, load_policy, policy_from_texts
from npud.policy.source import PolicySource

__all__ = ["PolicyError", "PolicySource", "default_policy", "load_policy", "policy_from_texts"]
