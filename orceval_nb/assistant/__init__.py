"""Questions about a workspace in plain words, with or without a model, and the same tools over MCP."""

from orceval_nb.assistant.answers import Answer, Approval, Citation
from orceval_nb.assistant.conversation import Assistant, ask
from orceval_nb.assistant.question import Question

__all__ = ["Answer", "Approval", "Assistant", "Citation", "Question", "ask"]
