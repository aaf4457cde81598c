"""What a test of a handler or a flow uses, whichever stack it runs on."""
