"""Flux-Lang as text and trees: parsing, analysis and pure evaluation. Nothing here does IO."""
