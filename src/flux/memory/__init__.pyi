from .base import Memory as Memory
from .base import MemoryEntry as MemoryEntry
from .conversation import ConversationMemory as ConversationMemory
from .onnx_embedder import OnnxEmbedder as OnnxEmbedder
from .vector import VectorMemory as VectorMemory
