"""The store for many machines. Only this package imports psycopg."""
