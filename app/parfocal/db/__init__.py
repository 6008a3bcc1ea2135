"""Tables, sessions, the change log and the event outbox."""
