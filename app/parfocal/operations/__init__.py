"""Looking after an archive: backups, checks, the backlog of jobs and the audit trail."""
