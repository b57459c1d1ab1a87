format_version: 1
looked: '2026-12-31T10:26:21.285665Z'
