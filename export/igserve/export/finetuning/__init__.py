"""From labelled inputs to a transformers checkpoint. Inputs go through the server's own reader."""
