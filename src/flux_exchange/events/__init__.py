"""Events from vendors: the channels that receive them, their store, and their subscribers."""
