"""The names of the operations and steps that several modules of the loop know."""

TASK = "task"
SEGMENT = "ai_segment"
FILTERED = "filtered"
"""The step at which a handoff's filter replaces the conversation."""

PLAN = "plan.update"
