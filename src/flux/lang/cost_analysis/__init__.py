"""Static analysis of what a flow can touch, and of the most calls that it can make."""
