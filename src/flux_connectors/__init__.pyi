from .building.artifacts import read_pack as read_pack
from .definition import Provider as Provider
from .loading import FaultyDefinition as FaultyDefinition
from .loading import load as load
from .loading import shipped as shipped
from .pack import from_environment as from_environment
from .pack import tool_pack as tool_pack
from .setting_values import Connection as Connection
