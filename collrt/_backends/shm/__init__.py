"""The back end of one host: the native engine over shared memory."""
