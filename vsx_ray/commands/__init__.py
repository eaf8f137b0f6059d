"""One thin file per `vsx` command. Heavy imports stay inside the functions, to keep start-up quick."""
