"""The card and its driver: properties, streams, graphs and the links between cards."""
