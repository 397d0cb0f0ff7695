"""The `makeway` command: one module for each verb, imported only when it is asked for."""
