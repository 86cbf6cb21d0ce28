from .base import Session as Session
from .in_memory import InMemorySession as InMemorySession
from .postgres import PostgresSession as PostgresSession
from .sqlite import SQLiteSession as SQLiteSession
