"""What calls a search entry inside its container. It imports only numpy."""
