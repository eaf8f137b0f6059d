"""`vsx doctor`: what a sweep needs of a machine or a cluster, checked before anything is paid for."""
