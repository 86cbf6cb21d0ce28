from .api import Workbench as Workbench
from .limits import Limits as Limits
from .pages import files as files
