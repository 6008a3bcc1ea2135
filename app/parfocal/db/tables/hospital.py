"""Cases, PACS series, resumable uploads and webhook deliveries."""
