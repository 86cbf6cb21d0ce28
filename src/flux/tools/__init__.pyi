from .base import Tool as Tool
from .base import ToolResult as ToolResult
from .builtins import FileReadTool as FileReadTool
from .builtins import FileWriteTool as FileWriteTool
from .builtins import ShellTool as ShellTool
from .decorator import FunctionTool as FunctionTool
from .decorator import tool as tool
from .registry import ToolRegistry as ToolRegistry
