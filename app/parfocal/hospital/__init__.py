"""The hospital's other systems: its PACS, its laboratory system and the receivers of webhooks."""
