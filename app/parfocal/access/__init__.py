"""Keys, sessions, single sign-on, roles and the audit trail."""
