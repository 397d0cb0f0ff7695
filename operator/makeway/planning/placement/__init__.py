"""Where a new pod should go, and how it should be spread."""
