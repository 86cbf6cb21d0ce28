"""One model protocol, one set of message types, and the providers behind them."""
