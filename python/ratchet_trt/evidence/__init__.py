"""Where a report's words came from: attention as maps, pictures and a page."""
