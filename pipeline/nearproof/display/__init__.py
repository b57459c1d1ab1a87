"""The console and SVG plots. Nothing here knows what a run is."""
