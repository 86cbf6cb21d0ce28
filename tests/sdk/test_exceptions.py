"""An error keeps its arguments and its message, in a copy and in another process."""

import copy
import pickle

import pytest

from flux import exceptions

ARGUMENTS = {
    "MaxTurnsExceeded": {"message": "ten turns"},
    "ModelBehaviorError": {"message": "an empty reply"},
    "UserError": {"message": "no name"},
    "ConfigurationError": {"message": "no key"},
    "ToolError": {"tool_name": "add", "tool_error": "overflow"},
    "ToolTimeoutError": {"tool_name": "add", "timeout_seconds": 1.5},
    "ProviderError": {"provider": "openai", "message": "busy", "status_code": 429, "code": "slow"},
    "GuardrailTripwireError": {"guardrail_name": "pii", "details": "an address"},
    "InputGuardrailTripwireTriggered": {"guardrail_name": "pii", "details": "an address"},
    "OutputGuardrailTripwireTriggered": {"guardrail_name": "pii", "details": "an address"},
}


@pytest.mark.parametrize(("name", "arguments"), ARGUMENTS.items())
def test_an_error_and_its_copies_hold_its_arguments(name, arguments):
    error = getattr(exceptions, name)(*arguments.values())

    assert isinstance(error, exceptions.FluxError)
    assert all(str(value) in str(error) for value in arguments.values())
    for same in (error, copy.copy(error), copy.deepcopy(error), pickle.loads(pickle.dumps(error))):
        assert (type(same), str(same), vars(same)) == (type(error), str(error), arguments)
