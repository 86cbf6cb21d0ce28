"""An agent, served over AG-UI. The modules of this package need the extra `ag-ui`."""
