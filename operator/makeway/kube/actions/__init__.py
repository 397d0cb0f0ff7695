"""The writes that makeway makes to objects that are not its own."""
