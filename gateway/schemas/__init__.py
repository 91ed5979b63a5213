"""Compiles and checks clients' schemas, in child processes and under limits."""
