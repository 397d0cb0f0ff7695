"""The policy CRDs. An unreadable duration fails the decoding, so readers need not check."""
