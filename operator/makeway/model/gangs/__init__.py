"""One model of a gang, and an adapter for each API that declares gangs."""
