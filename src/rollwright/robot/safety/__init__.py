"""What lets the arm move: the state machine and its limits. Pure: no thread, socket, clock or driver."""
