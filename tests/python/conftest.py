import signal

# A shell's background jobs start with Ctrl-C ignored, and so would the tests' own children.
signal.signal(signal.SIGINT, signal.default_int_handler)
