"""Exchange rates and concentrations from the Bloch-McConnell equations."""
