"""The search for the cheapest victims that let one pod fit."""
